"""Results as Zarr stores. One is written beside its place, and moved there when it is whole."""

import json
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from bigpca.errors import BigPCAError, listing
from bigpca.libraries import zarr
from bigpca.matrix.view import is_packed_text
from bigpca.outputs import replacing
from bigpca.paths import (
    PathLike,
    StorageOptions,
    as_path,
    check_apart,
    existing_path,
    files_under,
    is_remote,
    reaching,
    resolved,
    without_secrets,
)
from bigpca.result import encoding
from bigpca.result.labelling import FORMAT, FORMAT_ROTATED, FORMAT_VERSION, check_result
from bigpca.result.stored_scores import IDENTITY, open_scores
from bigpca.stores import zarr_location

_CHUNK_BYTES = 2**21
_LABEL_CHUNK = 2**15


def save(
    result: xr.Dataset, path: PathLike, *, overwrite: bool = False, storage_options: StorageOptions = None
) -> None:
    """Write a result as a Zarr store, which appears whole or not at all.

    Parameters
    ----------
    result : xarray.Dataset
        What :func:`bigpca.pca` returned. Lazy scores are computed as they are written.
    path : str or path
        The folder to create, or its URL.
    overwrite : bool
        Replace an earlier result at ``path``. Nothing else is ever replaced.
    storage_options : dict, optional
        For the file system behind a URL.

    Examples
    --------
    >>> import tempfile, numpy as np, bigpca
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bigpca.save(bigpca.pca(np.eye(4), 2), f"{folder}/pcs.zarr")
    ...     bigpca.open_result(f"{folder}/pcs.zarr").scores.shape
    (4, 2)
    """
    check_result(result)
    inputs = result.encoding.get("inputs", ())
    with without_secrets(storage_options), writing(as_path(path, storage_options), overwrite, inputs) as writer:
        writer.write(result)


def open_result(path: PathLike, *, storage_options: StorageOptions = None) -> xr.Dataset:
    """Open a stored result. Its scores stay lazy; all else is read into memory.

    Parameters
    ----------
    path : str or path
        A store written by :func:`bigpca.save`, or by ``out=``.
    storage_options : dict, optional
        For the file system behind a URL.

    Returns
    -------
    xarray.Dataset
    """
    with without_secrets(storage_options):
        return _open(existing_path(path, storage_options))


def _open(folder: Path) -> xr.Dataset:
    metadata = _metadata(folder)
    if metadata is None:
        raise BigPCAError(f"{folder} is not a bigpca result. Give a folder written by bigpca.save, out= or --out.")
    if (version := metadata["attributes"].get("format_version")) not in range(FORMAT_VERSION, FORMAT_ROTATED + 1):
        raise BigPCAError(
            f"{folder} has format version {version}, and this bigpca reads up to {FORMAT_ROTATED}. Upgrade bigpca."
        )
    try:
        _check_whole(folder)
        raw = xr.open_zarr(zarr_location(folder), chunks=None, decode_cf=False)
        # What the scores' own attributes name, `decode` has from the layout.
        result = encoding.decode(raw.drop_vars("scores", errors="ignore"))
    except Exception as error:  # Each codec has error types of its own.
        raise BigPCAError(f"The result in {folder} is damaged: {error}. Copy it again, or fit again.") from error
    return result.assign(scores=open_scores(folder)) if "scores" in raw else result


class ResultWriter:
    """Fills the folder of a new result."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._streamed = folder, list[str]()
        self._store = zarr_location(folder, writable=True)

    def scores(self, observation_dim: str, shape: tuple[int, int], dtype: Any) -> Any:
        """An empty array for scores to stream to. They are not compressed: floats hardly shrink."""
        layout = {"chunks": (_chunk_rows(shape, dtype), shape[1]), "compressors": None, "fill_value": float("nan")}
        return self._stream("scores", (observation_dim, "component"), shape=shape, dtype=dtype, **layout)

    def _stream(self, name: str, dims: tuple[str, ...], **layout: Any) -> Any:
        self._streamed.append(name)
        group = zarr.open_group(self._store, mode="a", zarr_format=3)
        return group.create_array(name, dimension_names=dims, config={"write_empty_chunks": True}, **layout)

    def _stream_names(self, result: xr.Dataset) -> xr.Dataset:
        """xarray would turn all of them into objects at once. Gives the result without them."""
        for dim, index in result.indexes.items():
            if is_packed_text(result, dim) and len(index) > _LABEL_CHUNK and not (index.hasnans or result[dim].attrs):
                array = self._stream(str(dim), (str(dim),), shape=index.shape, dtype=str, chunks=(_LABEL_CHUNK,))
                for start in range(0, len(index), step := 4 * _LABEL_CHUNK):
                    array[start : start + step] = index[start : start + step].to_numpy()
        return result.drop_vars(self._streamed, errors="ignore")

    def write(self, result: xr.Dataset) -> None:
        """Write all but the scores that were streamed."""
        try:
            self._write(encoding.encode(self._stream_names(result), self._streamed))
        except BigPCAError:
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise BigPCAError(
                f"Zarr cannot store part of the result: {error}. Convert or drop that label or variable."
            ) from error

    def _write(self, plain: xr.Dataset) -> None:
        if "scores" in plain and plain.scores.chunks and plain.scores.ndim > 1 and "component" in plain.scores.dims:
            *outer, dim = (dim for dim in plain.scores.dims if dim != "component")
            rows = _chunk_rows((plain.sizes[dim], plain.sizes["component"]), plain.scores.dtype)
            plain["scores"] = plain.scores.variable.chunk({**dict.fromkeys(outer, 1), dim: rows, "component": -1})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
            # Zarr encodes ten chunks at once, and would make those of long labels large.
            chunks = {
                n: {**v.encoding, "chunks": _LABEL_CHUNK}
                for n, v in plain.variables.items()
                if v.ndim == 1 and not v.chunks and v.size > _LABEL_CHUNK
            }
            plain.to_zarr(
                self._store, mode="a", zarr_format=3, consolidated=False, write_empty_chunks=True, encoding=chunks
            )
            if "scores" in (*self._streamed, *plain):
                zarr.open_array(self._store, path="scores", mode="r+").attrs[IDENTITY] = uuid.uuid4().hex
            zarr.consolidate_metadata(self._store)
        check_written(self.folder)


@contextmanager
def writing(path: Path, overwrite: bool, sources: Sequence[Path], projection: bool = False) -> Iterator[ResultWriter]:
    """Write a result in the block; it takes its place only if the block succeeds."""
    with replacing(resolved(path), partial(check_output, path, overwrite, sources, projection)) as folder:
        yield ResultWriter(folder)


def check_output(path: Path, overwrite: bool, sources: Sequence[Path], projection: bool = False) -> None:
    """Refuse a path at which writing a result would destroy something."""
    target = resolved(path)
    check_apart(target, sources)
    if outer := next((folder for folder in target.parents if _metadata(folder)), None):
        raise BigPCAError(f"{target} lies inside the result {outer}, and would be lost with it. Choose another path.")
    with reaching(target):
        if not target.exists() or (
            target.is_dir() and not any(target.iterdir()) and (is_remote(target) or target != Path.cwd())
        ):
            return
    metadata = _metadata(target)
    if metadata is None:
        raise BigPCAError(f"{target} exists and is not a bigpca result, so it is never replaced. Choose another path.")
    if not overwrite:
        raise BigPCAError(f"{target} already holds a result. Set overwrite=True to replace it, or choose another path.")
    arrays = encoding.written_arrays(metadata["attributes"])
    if projection and "components" in arrays:
        raise BigPCAError(f"{target} holds a fitted result, which projected scores never replace. Choose another path.")
    if foreign := sorted({entry.name for entry in target.iterdir()} - {"zarr.json", ".DS_Store", *arrays}):
        raise BigPCAError(
            f"{target} holds {listing(foreign)} beside the result. Move that out, or choose another path."
        )


def _metadata(folder: Path) -> dict[str, Any] | None:
    """The root's metadata, if the folder is a result."""
    try:
        metadata = json.loads((folder / "zarr.json").read_bytes())
        return metadata if metadata["attributes"]["format"] == FORMAT else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def check_written(folder: Path) -> None:
    """For a group whose arrays workers have filled."""
    try:
        _check_whole(folder)
    except EOFError as error:
        raise BigPCAError(f"After writing, {error}. Write to a place that every worker sees.") from error


def _check_whole(folder: Path) -> None:
    """Zarr would read a lost chunk as NaN. Results store every chunk, so they can be counted."""
    # A worker that was killed as it wrote may have left a temporary file.
    files = Counter(name.partition("/")[0] for name in files_under(folder) if not name.endswith(".partial"))
    for name, array in zarr.open_group(zarr_location(folder), mode="r").arrays():
        found = files[name] - 1
        if found < array.nchunks and not array.shards:
            raise EOFError(f"{name} has {max(found, 0):,} of its {array.nchunks:,} chunks")


def _chunk_rows(shape: tuple[int, ...], dtype: Any) -> int:
    return max(1, min(shape[0], _CHUNK_BYTES // (shape[1] * dtype.itemsize)))
