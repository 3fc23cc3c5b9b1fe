"""xarray objects."""

import math
from pathlib import Path
from typing import Any

import xarray as xr

from bigpca.errors import BigPCAError
from bigpca.libraries import da
from bigpca.matrix import Source
from bigpca.sources.conventions import named_in
from bigpca.sources.request import Request
from bigpca.sources.values import backed, files_behind, store_of
from bigpca.stores import Indexed, Store


def choose_variable(dataset: xr.Dataset, request: Request, holder: object) -> Any:
    """The data variable to analyse. The bounds of a coordinate's cells are not candidates."""
    bounds = _bounds(dataset)
    return request.choose({n: v for n, v in dataset.data_vars.items() if n not in bounds or n == request.array}, holder)


def dataset_variables(data: Any, observation_dim: Any) -> list[Any]:
    """Those of a ``Dataset`` that are fitted together: the numeric fields along the observations, if it has several."""
    if not isinstance(data, xr.Dataset):
        return []
    fields = {
        n: v for n, v in data.data_vars.items() if n not in _bounds(data) and v.ndim > 1 and v.dtype.kind in "iuf"
    }
    if len(fields) < 2:
        return []
    dims = [observation_dim] if isinstance(observation_dim, str) else observation_dim
    if not isinstance(dims, list | tuple):  # A map that does not change, such as the depth, has fewer dimensions.
        largest = max(fields.values(), key=lambda variable: variable.ndim)
        dims = [largest.dims[dims if isinstance(dims, int) and -largest.ndim <= dims < largest.ndim else 0]]
    along = {dim for dim in dims if dim in data.dims or dim not in data.coords}  # A scalar one is every field's.
    return [name for name, variable in fields.items() if along < set(variable.dims)] or [*fields][:1]


def _bounds(dataset: xr.Dataset) -> set[Any]:
    """They are known by an attribute or, where that has been lost, by their names."""
    named = {name for v in dataset.variables.values() for name in named_in(v.attrs, "bounds", "climatology")}
    forms = ("{}_bnds", "{}_bounds", "bounds_{}")
    return named | {form.format(dim) for dim in dataset.dims for form in forms}


def from_dataset(dataset: xr.Dataset, name: Any, store: Store | None = None) -> Source:
    array = dataset[name]
    masks = {
        key: v.variable
        for key, v in dataset.data_vars.items()
        if v.dtype == bool and set(v.dims) < set(array.dims)  # Fewer dimensions than the data: small enough to load.
    }
    return from_array(array, store, masks, dataset.encoding.get("source"))


def from_array(
    array: xr.DataArray, store: Store | None = None, masks: dict[Any, xr.Variable] | None = None, origin: Any = None
) -> Source:
    origin = array.encoding.get("source", origin)
    coords = array.coords.to_dataset().assign(masks or {})
    # A coordinate over every dimension is as large as the data, and labels neither side.
    coords = coords.drop_vars([key for key, v in coords.variables.items() if v.ndim == array.ndim > 1])
    names = {dim: str(dim) for dim in coords.dims if not isinstance(dim, str)}
    return Source(
        store or store_behind(array, str(origin or "the data")),
        tuple(map(str, array.dims)),
        coords.rename(names).compute().drop_encoding(),
        paths=(
            *([Path(origin)] if isinstance(origin, str | Path) and "://" not in str(origin) else []),
            *files_behind(array.variable._data),
        ),
        quantities=((array.name, array.attrs.get("units")),),
    )


def store_behind(array: xr.DataArray, name: str) -> Store:
    variable = array.variable
    if variable.chunks is not None or variable._in_memory:
        if not isinstance(values := variable.data, da.Array) and not hasattr(values, "__array_interface__"):
            raise BigPCAError(f"The DataArray holds a {type(values).__name__}. Give it dense NumPy or Dask values.")
        return store_of(values)
    preferred = array.encoding.get("preferred_chunks")
    chunk = [preferred.get(dim, 1) for dim in array.dims] if preferred else None
    # The netCDF library keeps up to 64 MiB of a chunked variable.
    cache = min(array.nbytes, 2**26) if array.encoding.get("chunksizes") else 0
    decoding = math.prod(chunk or [0]) * array.dtype.itemsize  # xarray may unpack and mask a chunk as it reads.
    return backed(Indexed(variable, chunk, name, cache + 2 * decoding), variable._data)
