"""Turn a result's labels into the plain arrays that Zarr stores, and back."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_LAYOUT = "coordinate_layout"


def encode(result: xr.Dataset) -> xr.Dataset:
    stacked = {
        str(dim): list(index.names)
        for dim, index in result.indexes.items()
        if isinstance(index, pd.MultiIndex) and dim in result.dims
    }
    plain = result.reset_index(list(stacked)).drop_encoding()
    coords = list(map(str, plain.coords))
    plain = plain.assign_coords({name: _plain(plain[name].variable) for name in coords})
    # xarray lists coordinates in an attribute, separated by spaces.
    plain = plain.reset_coords([name for name in coords if len(name.split()) != 1 and name not in plain.dims])
    return plain.assign_attrs({_LAYOUT: json.dumps({"coordinates": coords, "stacked": stacked})})


def decode(stored: xr.Dataset) -> xr.Dataset:
    layout = json.loads(stored.attrs.pop(_LAYOUT, "{}"))
    result = stored.set_coords(layout.get("coordinates", []))
    # Older versions of xarray leave NumPy's variable-width strings, which its other writers refuse.
    text = {n: v.to_base_variable().astype(object) for n, v in result.coords.variables.items() if v.dtype.kind == "T"}
    return result.assign_coords(text).set_index(layout.get("stacked", {})).drop_encoding()


def _plain(variable: xr.Variable) -> xr.Variable:
    values = np.asarray(variable.values)
    if values.dtype.kind in "OSUT":
        values = _objects(values.ravel()).reshape(values.shape)
    attrs = {str(key): _attribute(value) for key, value in variable.attrs.items()}
    return xr.Variable(variable.dims, values, attrs)


def _objects(values: Any) -> Any:
    """Numbers and dates become such arrays; all else becomes text, with missing entries empty."""
    kind = pd.api.types.infer_dtype(values, skipna=False)
    if kind == "string" and not pd.isna(values).any():
        return values.astype(object, copy=False)
    if type(values[0]).__module__.startswith("cftime"):
        return values
    inferred = pd.Series(values.astype(object)).infer_objects()
    if isinstance(inferred.dtype, pd.DatetimeTZDtype):
        return inferred.dt.tz_convert(None).to_numpy()
    if isinstance(inferred.dtype, np.dtype) and inferred.dtype.kind != "O":
        return inferred.to_numpy()
    text = (value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values)
    return np.where(pd.isna(values), "", np.fromiter(text, object, len(values)))


def _attribute(value: Any) -> Any:
    return json.loads(json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))
