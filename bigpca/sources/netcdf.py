"""netCDF 3 and 4 files."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from bigpca.blocks import Array
from bigpca.libraries import require
from bigpca.matrix import Source
from bigpca.sources import labelled
from bigpca.sources.conventions import decode_labels, decoded
from bigpca.sources.request import FILE_LIBRARY, Request
from bigpca.stores import Box, Indexed
from bigpca.stores.base import RAW_PACE
from bigpca.stores.handles import reopened

SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")


@dataclass(frozen=True)
class _Variable:
    """It opens its file in each task. Open files each keep a cache, and cannot be written to."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: Any
    chunked: bool

    def __getitem__(self, box: Box) -> Array:
        with reopened(_open, self.path) as file, NETCDF4_PYTHON_LOCK:
            variable = file[self.name]
            variable.set_auto_maskandscale(False)
            if self.chunked:  # A box takes whole chunks, each once.
                variable.set_var_chunk_cache(size=0)
            return np.asarray(variable[box], self.dtype)


def _netcdf() -> Any:
    return require("netCDF4", "netcdf", "Reading netCDF")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    """The library is not safe for threads, so every call of it takes xarray's lock."""
    with NETCDF4_PYTHON_LOCK:
        file = _netcdf().Dataset(path)
    try:
        yield file
    finally:
        with NETCDF4_PYTHON_LOCK:
            file.close()


def open_path(path: Path, request: Request) -> Source:
    with _open(path) as file, NETCDF4_PYTHON_LOCK:
        if file.data_model.startswith("NETCDF3"):
            _check_length(path, file)
        if request.array is None and not any(v.ndim > 1 for v in file.variables.values()):
            request = request._replace(array=request.choose(_variables(file), path))
    group, _, name = str(request.array or "").strip("/").rpartition("/")
    with xr.open_dataset(path, engine="netcdf4", group=group or None, decode_cf=False, cache=False) as raw:
        return _source(path, group, raw, request._replace(array=name or None))


def _source(path: Path, group: str, raw: xr.Dataset, request: Request) -> Source:
    for outer in PurePosixPath("/", group).parents:  # A group inherits the coordinates of those around it.
        with xr.open_dataset(path, engine="netcdf4", group=str(outer), decode_cf=False) as around:
            shared = [dim for dim in around.indexes if dim not in raw and raw.sizes.get(dim) == around.sizes[dim]]
            raw = raw.assign_coords({dim: around[dim].variable for dim in shared})
    dataset = decode_labels(raw)
    chosen = labelled.choose_variable(dataset, request, path)
    stored, attrs = raw[chosen], dict(raw[chosen].attrs)
    # Where a file names no fill value, what was never written holds the library's default.
    # For bytes and unsigned integers, that is an ordinary value too.
    if stored.dtype.kind == "f" or (stored.dtype.kind == "i" and stored.dtype.itemsize > 1) or "scale_factor" in attrs:
        attrs.setdefault(
            "_FillValue", _netcdf().default_fillvals[stored.dtype.str[1:]] if stored.dtype.itemsize > 1 else None
        )
    chunk = stored.encoding.get("chunksizes")
    store = Indexed(_Variable(path, f"{group}/{chosen}", stored.shape, stored.dtype, bool(chunk)), chunk, str(path))
    store.pace = store.pace if chunk else RAW_PACE
    return replace(labelled.from_dataset(dataset, chosen, decoded(store, attrs)), library=FILE_LIBRARY)


def _variables(group: Any, prefix: str = "") -> dict[str, Any]:
    found = {prefix + name: variable for name, variable in group.variables.items() if variable.dtype is not str}
    for name, child in group.groups.items():
        found |= _variables(child, f"{prefix}{name}/")
    return found


def _check_length(path: Path, file: Any) -> None:
    """The library reads zeros past the end of a netCDF 3 file, so work out from the header how long it must be."""
    wide = file.data_model == "NETCDF3_64BIT_DATA"
    count, offset = 8 if wide else 4, 4 if file.data_model == "NETCDF3_CLASSIC" else 8

    def entry(size: int) -> int:
        return count + -(-size // 4) * 4

    def attributes(owner: Any) -> int:
        values = {name: owner.getncattr(name) for name in owner.ncattrs()}
        sizes = (len(value) if isinstance(value, str | bytes) else value.nbytes for value in values.values())
        return 4 + count + sum(entry(len(name)) + 4 for name in values) + sum(map(entry, sizes))

    least = 4 + count + 2 * (4 + count) + attributes(file) + sum(entry(len(name)) + count for name in file.dimensions)
    for name, variable in file.variables.items():
        least += entry(len(name)) + count * (2 + variable.ndim) + attributes(variable) + 4 + offset
        least += int(variable.size) * variable.dtype.itemsize
    if path.stat().st_size < least:
        raise EOFError(f"it has {path.stat().st_size:,} bytes and its header needs {least:,}, so it was cut short")
