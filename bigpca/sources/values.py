"""Bare NumPy, SciPy sparse and Dask arrays."""

from __future__ import annotations

import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from dask.task_spec import DataNode

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.libraries import da, zarr
from bigpca.paths import as_path
from bigpca.stores import (
    Compressed,
    Computed,
    ComputedSparse,
    InMemory,
    Masked,
    RawFile,
    Store,
    local_folder,
    zarr_store,
)
from bigpca.stores.computed import sound
from bigpca.stores.zarr_files import store_name

_CHECKED = 3  # Places in a memory map.
_SMALL = 2**24  # Elements. However full its blocks are, a guess at a quarter leaves the plan enough room.


def store_of(values: Any) -> Store:
    if scipy.sparse.issparse(values):
        if values.ndim != 2:
            raise BigPCAError(f"The sparse array has shape {values.shape}. Give one of observations by features.")
        name = "the data"
        return Compressed.of_scipy(values if values.format in ("csr", "csc") else sound(values, name).tocsr(), name)
    if isinstance(values, np.ma.MaskedArray):
        return Masked(values)
    if isinstance(values, np.ndarray):
        return _mapped_file(values) or InMemory(np.asarray(values))
    if values.name.startswith("from-zarr-") and len(values.dask.layers) == 2:
        # Nothing but a Zarr array, which is quicker and leaner to read directly.
        match _originals(values):
            case [zarr.Array() as stored] if stored.shape == values.shape:
                return zarr_store(stored)
    if np.isnan(values.shape).any():
        try:
            values = values.copy().compute_chunk_sizes()  # It changes the array that it is called on.
        except Exception as error:
            raise BigPCAError(
                f"Cannot compute the Dask array's chunks: {error!r}. Check what it is made from."
            ) from error
    if isinstance(values._meta, np.ma.MaskedArray) and values.dtype.kind in "biu":
        values = values.astype(np.float64)  # Masked entries will be NaN.
    sparse = scipy.sparse.issparse(values._meta) and values.ndim == 2 and values.size
    return ComputedSparse(values, _density(values)) if sparse else backed(Computed(values), values)


def _density(values: da.Array) -> float:
    """The share of entries that are stored, going by the fullest of the first, middle and last blocks."""
    if values.size <= _SMALL:
        return 0.25
    filled = [np.flatnonzero(lengths) for lengths in values.chunks]
    keys = {tuple(int(numbers[int(part * (len(numbers) - 1))]) for numbers in filled) for part in (0, 0.5, 1)}
    try:
        return (
            max(values.blocks[key].to_delayed().item().compute().size / values.blocks[key].size for key in keys) or 1e-6
        )
    except Exception as error:
        raise BigPCAError(
            f"Cannot compute a block of the Dask array: {error!r}. Check what it is made from."
        ) from error


def arrays_behind(values: Any) -> list[zarr.Array[Any] | zarr.Group]:
    """What an array reads from Zarr, however Dask and xarray have wrapped that."""
    if isinstance(values, da.Array):
        return [node for original in _originals(values) for node in arrays_behind(original)]
    if isinstance(values, zarr.Array | zarr.Group):
        return [values]
    inner = next((getattr(values, name) for name in ("array", "_array") if hasattr(values, name)), None)
    return [] if inner is None else arrays_behind(inner)


def files_behind(values: Any) -> tuple[Path, ...]:
    """The Zarr stores and results that an array reads from."""
    return tuple(place for node in arrays_behind(values) if (place := _place(node)))


def backed(store: Store, values: Any) -> Store:
    """Note the Zarr arrays behind values that another library reads, so that their holes are found."""
    for node in arrays_behind(values):
        if isinstance(node, zarr.Array) and node.ndim > 1 and node.dtype.kind in "iuf":
            (array := zarr_store(node)).indirect = True
            store.backing += (array,)
    return store


def _place(node: zarr.Array[Any] | zarr.Group) -> Any:
    store = node.store
    if place := store.path if isinstance(store, zarr.storage.ZipStore) else local_folder(node):
        return Path(place).absolute()
    if isinstance(store, zarr.storage.FsspecStore):
        options = {name: value for name, value in store.fs.storage_options.items() if name != "asynchronous"}
        return None if "fs" in options or store.fs.protocol == "abstract" else as_path(store_name(node), options)
    return None


def _originals(values: da.Array) -> list[Any]:
    """The arrays that a Dask array's blocks are sliced from. Dask keeps each in a layer of its own."""
    layers = [layer for name, layer in values.dask.layers.items() if str(name).startswith("original-")]
    return [node.value if isinstance(node, DataNode) else node for layer in layers for node in layer.values()]


def _mapped_file(values: Array) -> RawFile | None:
    """The file behind an unbroken stretch of a memory map, unless the map may have changes of its own."""
    whole: Any = values
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    mapped = isinstance(whole, np.memmap) and isinstance(whole.base, mmap.mmap) and whole.mode != "c"
    if not (mapped and values.flags.forc and whole.filename and Path(whole.filename).exists()):
        return None
    offset = whole.offset + values.ctypes.data - whole.ctypes.data
    file = RawFile(Path(whole.filename), offset, values.shape, values.dtype, not values.flags.c_contiguous)
    # Another file may have taken the name since it was mapped.
    corners = np.linspace(0, np.subtract(values.shape, 1), _CHECKED, dtype=int).tolist() if values.size else []
    boxes = [tuple(slice(at, min(at + 8, n)) for at, n in zip(corner, values.shape, strict=True)) for corner in corners]
    with suppress(BigPCAError):
        if values.ndim and all(file.read(box).tobytes() == values[box].tobytes() for box in boxes):
            return file
    return None
