"""The scores of a stored result, as a lazy array that never mixes two results."""

import json
import uuid
from pathlib import Path
from typing import Any

import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.libraries import da, zarr
from bigpca.paths import resolved
from bigpca.stores import Box, zarr_location
from bigpca.stores.zarr_chunks import ZarrIndexed

IDENTITY = "write_id"  # Attribute of the stored scores, new for each write.
_SMALL = 2**23  # Bytes.


def open_scores(path: Path) -> xr.Variable:
    """Small scores are read at once, so that they outlive the store, though they too come as a Dask array."""
    scores = _StoredScores(resolved(path))
    small = scores.array.nbytes <= _SMALL
    values = scores[tuple(slice(0, n) for n in scores.shape)] if small else scores
    lazy = da.from_array(values, scores.array.chunks, name=f"scores-{uuid.uuid4().hex}", meta=scores.empty)
    # The source is noted so that a fit of these scores will not replace them.
    return xr.Variable(scores.array.metadata.dimension_names or (), lazy, encoding={"source": str(scores.folder)})


class _StoredScores:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.array: Any = zarr.open_array(zarr_location(folder / "scores"), mode="r")
        self.shape, self.dtype, self.ndim = self.array.shape, self.array.dtype, self.array.ndim
        self._store = ZarrIndexed(self.array, str(folder / "scores"), gapless=False)
        self._store.absent = frozenset()  # A result has every chunk.
        self.empty = self._store.empty((slice(0, 0),) * self.ndim)

    def __getitem__(self, box: Box) -> Array:
        try:
            return self._store.read(box)
        finally:
            self._check_same()

    def _check_same(self) -> None:
        """Zarr would read a replaced result's chunks as ours, and a removed one's as NaN."""
        try:
            identity = json.loads((self.folder / "scores" / "zarr.json").read_bytes())["attributes"].get(IDENTITY)
        except OSError:
            identity = "gone"
        if identity != self.array.attrs.get(IDENTITY):
            raise BigPCAError(
                f"The result in {self.folder} was replaced, moved or removed after it was opened, and its scores "
                "with it. Open it again, and call load() on a result that must outlive its store."
            )
