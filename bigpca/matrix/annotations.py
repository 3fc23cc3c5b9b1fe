"""Columns of pandas tables as coordinates of plain NumPy types, and back."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

# Attributes of a coordinate that came as a categorical.
CATEGORIES, ORDERED = "categories", "ordered"
_MOST_CATEGORIES = 1000  # More would bloat every copy of the attributes.


def free_name(name: str, coords: xr.Dataset) -> str:
    """The name, with as many underscores after it as make it new."""
    return free_name(f"{name}_", coords) if name in coords.variables or name in coords.dims else name


def as_variable(dim: str, column: Any) -> xr.Variable:
    """xarray's writers refuse pandas' own types, so a categorical becomes its values, and notes its categories."""
    column, attrs = pd.Series(column), {}
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        if categories.dtype.kind not in "biuf" or (categories.dtype.kind == "b" and column.hasnans):
            column = column.cat.rename_categories(categories := categories.astype(str))
        if 0 < len(categories) <= _MOST_CATEGORIES and categories.dtype.kind != "b":
            attrs = {CATEGORIES: categories.tolist(), ORDERED: int(column.cat.ordered)}
        values = categories.to_numpy(object if categories.dtype.kind not in "biuf" else None)
        return xr.Variable(dim, pd.api.extensions.take(values, column.cat.codes.to_numpy(), allow_fill=True), attrs)
    if isinstance(column.dtype, np.dtype):
        return xr.Variable(dim, column.to_numpy())
    if column.dtype.kind in "biuf":
        return xr.Variable(
            dim,
            column.to_numpy(np.float64, na_value=np.nan)
            if column.hasnans
            else column.to_numpy(column.dtype.numpy_dtype),
        )
    values = column.to_numpy(object, na_value=np.nan)
    return xr.Variable(dim, values, fastpath=False)


def as_series(variable: xr.Variable) -> pd.Series:
    if CATEGORIES not in variable.attrs:
        return pd.Series(variable.values)
    column = pd.Series(variable.values).astype("category")
    known = pd.Index(np.atleast_1d(variable.attrs[CATEGORIES]))
    # The attribute may be stale, or mean something else in a file from another tool.
    if not known.is_unique or not column.cat.categories.isin(known).all():
        return column
    return column.cat.set_categories(known, ordered=bool(variable.attrs.get(ORDERED)))
