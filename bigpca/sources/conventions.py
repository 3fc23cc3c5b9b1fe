"""The CF conventions, by which netCDF, Zarr and HDF5 files pack values, mark gaps and name coordinates."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.stores import Box, Store
from bigpca.stores.mapped import Mapped

_PACKING = ("scale_factor", "add_offset")
_FILLS = ("_FillValue", "missing_value")
_VALIDITY = ("valid_range", "valid_min", "valid_max")


def decoded(store: Store, attrs: Mapping[str, Any]) -> Store:
    """The values that a stored array stands for, given its attributes."""
    coding = {key: _number(attrs[key]) for key in (*_PACKING, *_FILLS, *_VALIDITY) if attrs.get(key) is not None}
    coding = {key: value for key, value in coding.items() if not np.isnan(value).all()}
    unsigned = store.dtype.kind == "i" and np.asarray(attrs.get("_Unsigned", "")).astype(str).item().lower() == "true"
    return _Decoded(store, coding, unsigned) if (coding or unsigned) and store.dtype.kind in "iuf" else store


def _number(attribute: Any) -> Any:
    value = np.asarray(attribute).squeeze()
    return (
        value if value.dtype.kind in "iuf" else pd.to_numeric(value.astype(str).ravel(), errors="coerce").squeeze()
    )[()]


class _Decoded(Mapped):
    copies = 3  # Masking and unpacking each make arrays.

    def __init__(self, source: Store, coding: dict[str, Any], unsigned: bool) -> None:
        super().__init__(source)
        self.stored = np.dtype(source.dtype.str.replace("i", "u")) if unsigned else source.dtype
        self.packing = {key: value for key, value in coding.items() if key in _PACKING}
        self.fills = [self._as_stored(fill) for key in _FILLS for fill in np.ravel(coding.get(key, []))]
        low, high = coding.get("valid_range", (coding.get("valid_min"), coding.get("valid_max")))
        bounds = (low, np.less), (high, np.greater)
        self.bounds = [(self._as_stored(bound), beyond) for bound, beyond in bounds if bound is not None]
        self.dtype = self.changed((), np.zeros(1, source.dtype)).dtype

    def _as_stored(self, value: Any) -> Any:
        """An attribute is often written in another precision than the data, or with the sign of its bytes."""
        convert = self.stored.kind == "f" or (self.stored != self.source.dtype and value.dtype.kind == "i")
        with np.errstate(over="ignore"):
            return value.astype(self.stored) if convert else value

    def changed(self, box: Box, stored: Array) -> Array:
        values = stored = stored.astype(self.stored, copy=False)
        if self.packing:
            values = xr.decode_cf(xr.Dataset({"x": ("i", stored.ravel(), self.packing)})).x.values.reshape(stored.shape)
        if not self.fills and not self.bounds:
            return values
        gaps = np.zeros(stored.shape, bool)
        for fill in self.fills:
            gaps |= stored == fill
        for bound, beyond in self.bounds:
            # Bounds are in stored units, but many files give float bounds in unpacked units for packed integers.
            unpacked = bound.dtype.kind == "f" and stored.dtype.kind != "f"
            gaps |= beyond(values if unpacked else stored, bound)
        if values.dtype.kind != "f" or gaps.any():
            values = values.astype(values.dtype if values.dtype.kind == "f" else np.float64)
            values[gaps] = np.nan
        return values


def decode_labels(raw: xr.Dataset) -> xr.Dataset:
    """Decode coordinates, dates among them. Times that no calendar knows stay numbers."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)
        warnings.filterwarnings("ignore", "this date/calendar/year zero convention")
        dates = {name: has_dates(variable) for name, variable in raw.variables.items()}
        # Bounds take their units from their coordinate.
        dates |= {bounds: dates[name] for name, v in raw.variables.items() for bounds in named_in(v.attrs, "bounds")}
        return xr.decode_cf(raw, decode_timedelta=False, decode_times=dates)  # type: ignore[arg-type]


def has_dates(variable: xr.Variable) -> bool:
    try:
        xr.coders.CFDatetimeCoder().decode(variable)
    except ValueError:
        return False
    return True


def named_in(attrs: Mapping[Any, Any], *keys: str) -> list[str]:
    """The variables that attributes such as ``coordinates`` and ``bounds`` list."""
    return [name for key in keys for name in str(attrs.get(key, "")).split()]
