"""Turn a result's labels into the plain arrays that Zarr stores, and back."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.matrix.annotations import CATEGORIES
from bigpca.sources.conventions import has_dates

_LAYOUT = "layout"
_CODING = {"units", "scale_factor", "add_offset", "missing_value", "_FillValue"}


def encode(result: xr.Dataset, streamed: list[str]) -> xr.Dataset:
    """``streamed`` names the arrays that are in the store already."""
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
    layout = {"arrays": [*streamed, *map(str, plain.variables)], "coordinates": coords, "stacked": stacked}
    if as_given := [str(n) for n, v in plain.variables.items() if v.dtype.kind in "iuf" and _CODING & set(v.attrs)]:
        layout["numbers"] = as_given
        for name in (name for name in as_given if "_FillValue" not in plain[name].attrs):
            plain.variables[name].encoding = {"_FillValue": None}  # Or one would be added, and open as an attribute.
    plain.attrs = {**_plain_attributes(result.attrs), _LAYOUT: json.dumps(layout)}
    return plain


def written_arrays(attrs: dict[str, Any]) -> list[str]:
    """The arrays that bigpca wrote to a store; any others are the user's."""
    return json.loads(attrs.get(_LAYOUT, "{}")).get("arrays", [])


def decode(raw: xr.Dataset) -> xr.Dataset:
    """Labels that were plain numbers stay so, whatever their attributes suggest."""
    layout = json.loads(raw.attrs.pop(_LAYOUT, "{}"))
    coded = {name: name not in layout.get("numbers", ()) for name in raw.variables}
    dates = {name: coded[name] and has_dates(variable) for name, variable in raw.variables.items()}
    stored = xr.decode_cf(raw, mask_and_scale=coded, decode_times=dates, decode_timedelta=coded).load()  # type: ignore[arg-type]
    result = stored.set_coords(layout.get("coordinates", []))
    # Older versions of xarray leave NumPy's variable-width strings, which its other writers refuse.
    text = {n: v.to_base_variable().astype(object) for n, v in result.coords.variables.items() if v.dtype.kind == "T"}
    result = result.assign_coords(text)
    gapped = {
        n: v
        for n, v in result.coords.variables.items()
        if v.dtype.kind == "O" and "" not in v.attrs.get(CATEGORIES, [""])
    }
    result = result.assign_coords(
        {n: v.to_base_variable().copy(data=np.where(v.values == "", np.nan, v.values)) for n, v in gapped.items()}
    )
    return result.set_index(layout.get("stacked", {})).drop_encoding()


def _plain(variable: xr.Variable) -> xr.Variable:
    values = np.asarray(variable.values)
    if values.dtype.kind in "OSUT":
        values = _objects(values.ravel()).reshape(values.shape)
    return xr.Variable(variable.dims, values, _plain_attributes(variable.attrs))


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


def _plain_attributes(attrs: dict[Any, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(attrs, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))
