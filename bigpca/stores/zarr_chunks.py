"""Which files a Zarr array has, and the reading of one through Zarr itself.

Zarr reads an absent chunk as the fill value, whether it was left out on purpose, never copied, or lost by the
server for a moment. Once a store has been listed, only a chunk that the listing lacked may read so.
"""

import os
from abc import abstractmethod
from itertools import product
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync

from bigpca.blocks import Array
from bigpca.stores.base import Store, retained, unreadable
from bigpca.stores.grid import Box, Grid, Shape, extent, within
from bigpca.stores.indexed import Indexed

_METADATA = {"zarr.json", ".zarray"}
_LONG = 8  # So many zeros in a row are no part of a sparse matrix's arrays.


class ZarrChunks(Store):
    """``files`` is the grid of chunks or, if there are any, of shards. A ``gapless`` array may omit none."""

    def __init__(self, array: zarr.Array[Any], name: str, gapless: bool) -> None:
        self.metadata, self.name, self.gapless, self.backing = array.metadata, name, gapless, (self,)
        self.files = Grid.regular(array.shape, array.shards or array.chunks)
        self.fill: Any = array.metadata.fill_value or 0
        self.absent: frozenset[Shape] | None = None

    @abstractmethod
    def file_names(self) -> set[str]:
        """Everything that is stored under the array."""

    def list_absent(self) -> frozenset[Shape] | None:
        """The keys of the files that are not there, or None if the store cannot be listed."""
        names, keys = self.file_names(), product(*(range(len(starts)) for starts in self.files.starts))
        if not names & _METADATA:
            return None
        return frozenset(key for key in keys if self.metadata.encode_chunk_key(key) not in names)

    def is_fill(self, values: Array) -> Array:
        return np.isnan(values) if self.fill != self.fill else values == self.fill

    def check_omitted(self, key: Shape) -> None:
        """For a file that is not there."""
        lost = self.absent is not None and key not in self.absent
        if lost or (self.gapless and np.prod(extent(self.files.box(key))) >= _LONG):
            way = "" if self.name.endswith("indices") else " (if the store omits it on purpose, set allow_holes=True)"
            raise FileNotFoundError(f"it is absent{way}")


def local_names(folder: os.PathLike[str]) -> set[str]:
    places = ((os.path.relpath(root, folder), names) for root, _, names in os.walk(folder, followlinks=True))
    return {f"{place}/{name}".removeprefix("./").replace(os.sep, "/") for place, names in places for name in names}


class ZarrIndexed(Indexed, ZarrChunks):
    """Any layout, in any of Zarr's stores."""

    def __init__(self, array: zarr.Array[Any], name: str, gapless: bool) -> None:
        Indexed.__init__(self, array, array.chunks, name)
        ZarrChunks.__init__(self, array, name, gapless)

    def file_names(self) -> set[str]:
        store, prefix = self.array.store, f"{self.array.path}/".lstrip("/")

        async def listing() -> set[str]:
            return {name.lstrip("/").removeprefix(prefix) async for name in store.list_prefix(prefix)}

        try:
            return sync(listing()) if store.supports_listing else set()
        except (OSError, NotImplementedError):  # A web server, or a bucket that may be read but not listed.
            return set()

    def read(self, box: Box) -> Array:
        values = super().read(box)
        for key, _, shared in self.files.overlaps(box) if self.absent is not None or self.gapless else ():
            part = values[within(shared, box)]
            if (
                (self.gapless or key not in (self.absent or ()))
                and self.is_fill(part.flat[:1]).all()
                and self.is_fill(part).all()
            ):
                part[...] = self._read_again(key, shared)
        return values

    def footprint(self, slab: Shape) -> int:
        return super().footprint(slab) + retained(self.size_of(slab))

    def _read_again(self, key: Shape, box: Box) -> Array:
        name = self.metadata.encode_chunk_key(key)
        try:
            if not sync((self.array.store_path / name).exists()):
                self.check_omitted(key)
        except OSError as error:
            raise unreadable(f"chunk {name}", self.name, error) from error
        return super().read(box)

    def _key(self, key: Shape, chunk: Box) -> str:
        return self.metadata.encode_chunk_key(next(self.files.overlaps(chunk)).key)
