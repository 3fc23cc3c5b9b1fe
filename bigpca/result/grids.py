"""Put flattened observations and features back on their grids."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.errors import BigPCAError
from bigpca.matrix.fields import GRIDS
from bigpca.matrix.weights import VARIABLE
from bigpca.result.labelling import RESERVED, storable_names

OBSERVATION_DIMS = "observation_dims"


def on_grids(array: xr.DataArray) -> xr.Dataset:
    """Split an array over the features of several variables into those variables, each on its own grid.

    It is for components, loadings, rebuilt data and the like, of a fit to a ``Dataset``.

    Examples
    --------
    >>> import bigpca
    >>> sst = xr.DataArray(np.eye(6).reshape(6, 2, 3), dims=("time", "lat", "lon"))
    >>> data = xr.Dataset({"sst": sst, "wind": (("time", "level"), np.eye(6))})
    >>> on_grids(bigpca.reconstruct(bigpca.pca(data))).sst.dims
    ('time', 'lat', 'lon')
    """
    if not isinstance(array, xr.DataArray) or VARIABLE not in array.coords:
        raise BigPCAError("on_grids takes a DataArray over the features of several variables, such as result.center.")
    if VARIABLE in array.dims:
        return array.to_dataset(VARIABLE)
    (dim,), found = array[VARIABLE].dims, {}
    for name, dims in json.loads(array[VARIABLE].attrs[GRIDS]).items():
        part = array.isel({dim: np.flatnonzero(array[VARIABLE].values == name)})
        labels = {d: part[f"feature_{d}"].variable for d in dims}
        part = part.drop_vars([key for key, c in part.coords.items() if dim in c.dims]).assign_coords(labels)
        order = {d: pd.unique(labels[d].values) for d in dims}
        if part.size:
            found[name] = (
                part.swap_dims({dim: dims[0]})
                if len(dims) == 1
                else part.set_index({dim: dims}).unstack([dim]).reindex(order)
            )
    return xr.merge([part.rename(name) for name, part in found.items()], join="outer", compat="override")


def with_maps(result: xr.Dataset) -> xr.Dataset:
    """Where variables lie on grids of their own, add each one's part of the components."""
    if VARIABLE not in result.coords or GRIDS not in result[VARIABLE].attrs:
        return result
    maps = on_grids(result.components)
    maps = maps.rename({name: f"components_{name}" for name in maps.data_vars})
    names = storable_names([name for name in maps.variables if name != "component"], RESERVED)
    return result.assign(maps.rename({old: new for old, new in names.items() if old != new}))


def unstacked(labelled: Any, grid: xr.Dataset | None) -> Any:
    """A result or an array, with its observations' own dimensions. Those that were left out are NaN."""
    if grid is None:
        return labelled
    name, dims = grid.attrs["name"], grid.attrs["dims"]
    if name in labelled.dims:
        levels = list(labelled.indexes[name].names)
        labelled = labelled.drop_vars([key for key in grid.coords if key not in dims], errors="ignore").unstack(name)
        grid = grid.rename({old: new for old, new in zip(dims, levels, strict=True) if old != new})
        labelled = labelled.reindex({dim: grid.indexes[dim] for dim in levels}).transpose(*levels, ...)
        labelled = labelled.assign_coords({key: c.variable for key, c in grid.coords.items() if key not in RESERVED})
    return labelled.assign_attrs({OBSERVATION_DIMS: json.dumps(dims)}) if isinstance(labelled, xr.Dataset) else labelled


def stacked(result: xr.Dataset) -> xr.Dataset:
    """A result with one dimension of observations, less those that were left out."""
    if "scores" not in result or OBSERVATION_DIMS not in result.attrs or not result.scores.size:
        return result
    dims, name = [dim for dim in result.scores.dims if dim != "component"], result.attrs["observation_dim"]
    result = result.stack({name: dims}) if len(dims) > 1 else result
    if not dims:
        return result
    dim = name if len(dims) > 1 else dims[0]
    fitted = result.scores.isel(component=0).notnull().values
    result = result.assign(scores=result.scores.variable.transpose(dim, "component"))
    return result if fitted.all() else result.isel({dim: fitted})
