"""Join and reshape fields, through Dask: several variables, several files, several dimensions of observations."""

import json
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing
from bigpca.libraries import da
from bigpca.matrix.alike import joined_columns
from bigpca.matrix.annotations import as_variable, free_name
from bigpca.matrix.arrange import Source
from bigpca.matrix.subset import in_order_of, positions_of
from bigpca.matrix.weights import VARIABLE
from bigpca.stores import Computed, Store

GRIDS = "grids"  # Attribute of the coordinate `variable` along flattened features: each variable's dimensions.
_BLOCK = 2**20  # Elements.


def join_variables(parts: Mapping[str, Source], along: Sequence[str]) -> Source:
    """On one grid they get a dimension ``variable``. On several, they lie end to end along ``feature``."""
    arrays = {name: _labelled(part) for name, part in parts.items()}
    if lacking := [name for name, array in arrays.items() if not set(along) < set(array.dims)]:
        raise BigPCAError(f"{listing(lacking)} does not vary along {listing(along)} and more. Leave it out of array=.")
    first = next(iter(arrays.values())).transpose(*along, ...)
    names = np.array(list(arrays), object)
    if all(set(array.dims) == set(first.dims) for array in arrays.values()) and VARIABLE not in first.coords:
        values = da.stack([array.transpose(*first.dims).data for array in arrays.values()], len(along))
        dims = *along, VARIABLE, *first.dims[len(along) :]
        return _source(xr.DataArray(values, first.coords, dims).assign_coords({VARIABLE: names}), [*parts.values()])
    grids = {name: array.isel(dict.fromkeys(along, 0), drop=True) for name, array in arrays.items()}
    shape = first.shape[: len(along)]
    values = da.concatenate([array.transpose(*along, ...).data.reshape(*shape, -1) for array in arrays.values()], -1)
    cells = pd.concat([_cells(grid) for grid in grids.values()], ignore_index=True)
    layout = {GRIDS: json.dumps({name: list(map(str, grid.dims)) for name, grid in grids.items()})}
    coords: dict[str, Any] = {VARIABLE: ("feature", names.repeat([grid.size for grid in grids.values()]), layout)}
    for name, column in cells.items():
        attrs = next(grid[name].attrs for grid in grids.values() if name in grid.coords or name in grid.dims)
        coords[f"feature_{name}"] = "feature", column.to_numpy(), attrs
    shared = {name: c.variable for name, c in first.coords.items() if set(c.dims) <= set(along)}
    return _source(xr.DataArray(values, shared | coords, (*along, "feature")), [*parts.values()])


def concatenate(parts: Sequence[Source], names: Sequence[str], axis: int) -> Source:
    """Fields on one grid, one after another. A dimension may run the other way round in some."""
    first, *others = map(_labelled, parts)
    dim, arrays = first.dims[axis], [first]
    for name, array in zip(names[1:], others, strict=True):
        grids = [{d: size for d, size in a.sizes.items() if d != dim} for a in (first, array)]
        labels = {d: index for d, index in first.indexes.items() if d != dim and d in array.indexes}
        own = {d: in_order_of(index.names, array.indexes[d]) for d, index in labels.items()}
        moved = {
            d: positions_of(index, own[d]) if own[d].is_unique else np.array([-1])
            for d, index in labels.items()
            if not index.equals(own[d])
        }
        if grids[0] != grids[1] or dim not in array.dims or any((rows < 0).any() for rows in moved.values()):
            raise BigPCAError(f"{name} is not on the grid of {names[0]}, which is {grids[0]}. Interpolate it to that.")
        arrays.append(array.isel(moved).transpose(*first.dims))
    if len({type(a.indexes.get(dim)) for a in arrays}) > 1:
        raise BigPCAError(f"The inputs have different calendars or kinds of {dim!r}. Convert them to one.")
    # xarray refuses coordinates that only some of the inputs have.
    every = {name: c.variable for array in arrays[::-1] for name, c in array.coords.items()}
    some = [name for name in every if not all(name in array.coords for array in arrays)]
    bare = [array.drop_vars(some, errors="ignore") for array in arrays]
    joined = xr.concat(bare, dim, coords="different", compat="equals", join="override", combine_attrs="override")
    if changing := [name for name, c in joined.coords.items() if c.ndim > every[name].ndim > 0]:
        raise BigPCAError(
            f"The inputs differ in {listing(changing)}, so they are on different grids. Interpolate them."
        )
    columns = joined_columns([(array.coords.to_dataset(), str(dim), array.sizes[dim]) for array in arrays], some)
    joined = joined.assign_coords(
        {name: every[name] for name in some if name not in columns and dim not in every[name].dims}
    )
    joined = joined.assign_coords({name: as_variable(str(dim), column) for name, column in columns.items()})
    origin = as_variable(str(dim), pd.Categorical(names, dict.fromkeys(names)).repeat([a.sizes[dim] for a in arrays]))
    source = _source(joined.assign_coords({free_name("source", joined.coords.to_dataset()): origin}), parts)
    return replace(source, origins=pd.Index(origin.values, object))


def stack_observations(source: Source, dims: Sequence[Any]) -> tuple[Source, xr.Dataset]:
    """The source with one first dimension for these, and their coordinates, by which a result is unstacked."""
    if len(set(dims)) < len(dims) or not set(dims) < set(source.names or ()):
        raise BigPCAError(
            f"observation_dim={list(dims)!r} is not valid. Give some, and not all, of the named dimensions, which are "
            f"{listing(source.names or ()) or 'none'}."
        )
    array = _labelled(source)
    grid = xr.Dataset(
        coords={name: c.variable for name, c in array.coords.items() if c.dims and set(c.dims) <= set(dims)}
    )
    grid = grid.assign_coords({dim: np.arange(array.sizes[dim]) for dim in dims if dim not in grid.indexes})
    if repeating := [dim for dim in dims if not grid.indexes[dim].is_unique or grid.indexes[dim].hasnans]:
        raise BigPCAError(f"The labels of {listing(repeating)} have repeats or gaps. Make them unique, or drop them.")
    name = free_name("observation", array.coords.to_dataset())
    # With chunks of one along all but the last, Dask reshapes without joining any.
    array = array.assign_coords(grid.coords).chunk(dict.fromkeys(dims[:-1], 1)).transpose(*dims, ...)
    values = array.data.reshape(-1, *array.shape[len(dims) :], merge_chunks=False)
    coords = array.coords.to_dataset().stack({name: dims})
    stacked = xr.DataArray(values, dims=(name, *array.dims[len(dims) :])).assign_coords(coords.coords)
    return _source(stacked, [source]), grid.assign_attrs(dims=list(dims), name=name)


def with_first_dim(source: Source, name: str) -> Source:
    """A scalar coordinate becomes a dimension of one observation."""
    return replace(_source(_labelled(source).expand_dims(name), [source]), fixed_axis=0)


def _cells(grid: xr.DataArray) -> pd.DataFrame:
    names = [*grid.dims, *(name for name, c in grid.coords.items() if c.dims and name not in grid.dims)]
    return pd.DataFrame({name: grid[name].variable.set_dims(grid.sizes).values.ravel() for name in names})


def _labelled(source: Source) -> xr.DataArray:
    if (store := source.store).sparsity:
        raise BigPCAError("Sparse matrices are not joined as fields. Give a single array.")
    if isinstance(store, Computed):
        values = store.dask_arrays[0]
    else:  # Dask's own slicing would not keep to the store's chunks.
        grid = store.grid.grown(_BLOCK)
        chunks = tuple(tuple(np.diff([*starts, n]).tolist()) for starts, n in zip(grid.starts, grid.shape, strict=True))
        meta = np.empty([0] * len(chunks), store.dtype)
        values = da.map_blocks(partial(_read, store), chunks=chunks, meta=meta, name=f"field-{uuid.uuid4().hex}")
    return xr.DataArray(values, source.coords.set_coords(list(source.coords.data_vars)).coords, source.dims)


def _read(store: Store, block_info: Any = None) -> Array:
    return store.read(tuple(slice(*ends) for ends in block_info[None]["array-location"]))


def _source(array: xr.DataArray, parts: Sequence[Source]) -> Source:
    store = Computed(array.data)
    store.backing = tuple(behind for part in parts for behind in part.store.backing)
    for behind in store.backing:
        behind.indirect = True  # type: ignore[attr-defined]
    paths = tuple(dict.fromkeys(path for part in parts for path in part.paths))
    names = tuple(map(str, array.dims)) if parts[0].names else None
    # What a file's library keeps of it while it is read.
    cached = max(part.store.footprint(part.store.grid.largest) * (not part.store.dask_arrays) for part in parts)
    held, library = sum(part.held for part in parts) + cached, max(part.library for part in parts)
    source = Source(store, names, array.coords.to_dataset(), paths=paths, held=held, library=library)
    return replace(source, quantities=tuple(quantity for part in parts for quantity in part.quantities))
