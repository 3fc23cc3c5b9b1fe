"""The ways to name a subset of observations or features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing


def subset_mask(subset: Any, argument: str, sizes: Mapping[str, int], coords: xr.Dataset) -> Array | None:
    """A boolean mask over some dimensions, from names, a mask, or the name of a boolean annotation."""
    if subset is None:
        return None
    if isinstance(subset, str):
        subset = _annotation(subset, argument, sizes, coords)
    subset = along_levels(subset, argument, sizes, coords)
    if isinstance(subset, pd.Series) and pd.api.types.is_bool_dtype(subset) and len(sizes) == 1:
        subset = by_label(subset, subset.to_numpy(bool, na_value=False), next(iter(sizes)), coords)
    listed = isinstance(subset, list | set | frozenset) and len(sizes) == 1
    values = pd.Index(list(subset), tupleize_cols=False).to_numpy() if listed else np.asarray(subset)
    if values.dtype != bool:
        mask = _named(values, argument, sizes, coords)
    elif isinstance(subset, xr.DataArray) and set(subset.dims) <= set(sizes):
        mask = aligned(subset, argument, sizes, coords)
    else:
        mask = values
    if mask.shape != tuple(sizes.values()):
        raise BigPCAError(
            f"The mask in {argument}= has shape {mask.shape}, but the data's {argument} have shape "
            f"{tuple(sizes.values())}. Give one True or False for each."
        )
    if not mask.any():
        raise BigPCAError(f"{argument}= selects nothing. Select at least one, or leave it out to use all.")
    return mask


def positions_of(names: pd.Index, index: pd.Index) -> Array:
    """Where each name stands in an index without repeats, or -1. A name may be spelled as text, or as float32."""
    found = index.get_indexer(names)
    if (found < 0).any():
        index, names = spelled(index, names), spelled(names, index)
        found = np.where(found < 0, index.get_indexer(names), found) if index.is_unique else found
    return found


def same_labels(ours: Array, theirs: Array) -> bool:
    a, b = pd.Index(ours.ravel()), pd.Index(theirs.ravel())
    return bool(a.equals(b) or spelled(a, b).equals(spelled(b, a)))


def in_order_of(levels: Sequence[Any], index: Any) -> Any:
    """A MultiIndex with just these levels gets them in this order. Tuples alone would pair x with y."""
    stacked = isinstance(index, pd.MultiIndex) and len(levels) == index.nlevels and set(levels) == set(index.names)
    return index.reorder_levels(levels) if stacked and None not in levels else index


def spelled(labels: pd.Index, others: pd.Index) -> pd.Index:
    """Labels in a form that survives files and the command line."""
    if labels.dtype.kind == others.dtype.kind == "f":
        return labels.astype(np.float32)
    labels = labels.to_flat_index().infer_objects()
    labels = labels.tz_convert(None) if getattr(labels, "tz", None) else labels
    return pd.Index(np.where(labels.isna(), "", labels.astype(str)))


def _annotation(name: str, argument: str, sizes: Mapping[str, int], coords: xr.Dataset) -> Any:
    flags = [key for key, v in coords.variables.items() if v.dtype == bool and v.dims and set(v.dims) <= set(sizes)]
    if found := [key for key in (name, f"{name}_") if key in flags]:  # The other side may have taken the name.
        return coords[found[0]]
    raise BigPCAError(
        f"{argument}={name!r} is not a True/False annotation of the {argument}"
        f"{f' (they have {listing(flags)})' if flags else ''}. To select by name, list several names."
    )


def by_label(series: pd.Series, values: Array, dim: str, coords: xr.Dataset) -> Any:
    """A series is matched by its labels, unless those are pandas' default and the data has others."""
    ours, default = coords.indexes.get(dim), isinstance(series.index, pd.RangeIndex)
    if ours is not None and (not default or (ours.dtype.kind in "iu" and ours.isin(series.index).all())):
        return xr.DataArray(values, {dim: series.index.to_flat_index().rename(dim)}, (dim,))
    return values


def along_levels(given: Any, argument: str, sizes: Mapping[str, int], coords: xr.Dataset) -> Any:
    """A DataArray over dimensions that the data has stacked into one becomes its value for each entry of that."""
    index = coords.indexes.get(next(iter(sizes))) if len(sizes) == 1 else None
    if not (isinstance(index, pd.MultiIndex) and isinstance(given, xr.DataArray) and given.dims):
        return given
    if not set(given.dims) <= set(index.names):
        return given
    codes, labels = zip(*(index.get_level_values(dim).factorize() for dim in given.dims), strict=True)
    grid = xr.Dataset(coords=dict(zip(given.dims, labels, strict=True)))
    values = aligned(given, argument, {str(dim): grid.sizes[dim] for dim in given.dims}, grid)
    return values[codes] if values.shape == tuple(map(len, labels)) else values


def aligned(mask: xr.DataArray, argument: str, sizes: Mapping[str, int], coords: xr.Dataset) -> Array:
    values = mask.variable
    for dim in map(str, mask.dims):
        ours, theirs = coords.indexes.get(dim), mask.indexes.get(dim)
        theirs = theirs if ours is None else in_order_of(ours.names, theirs)
        if ours is not None and theirs is not None and not ours.to_flat_index().equals(theirs.to_flat_index()):
            order = positions_of(ours, theirs) if theirs.is_unique else np.full(len(ours), -1)
            if (order < 0).any():
                raise BigPCAError(
                    f"{argument}= has no single entry for {listing(ours[order < 0])}. "
                    "Give it the data's labels, or pass its bare values."
                )
            values = values.isel({dim: order})
    return values.set_dims({**sizes, **values.sizes}).transpose(*sizes).values  # type: ignore[dict-item]


def _named(names: Array, argument: str, sizes: Mapping[str, int], coords: xr.Dataset) -> Array:
    if len(sizes) > 1 or names.ndim != 1:
        form = "a boolean mask over the field" if len(sizes) > 1 else "a list of names or a boolean mask"
        raise BigPCAError(f"{argument}= is not understood. Give {form}, or the name of a True/False annotation.")
    ((dim, size),) = sizes.items()
    if names.dtype.kind in "iu" and len(names) == size > 2 and np.isin(names, (0, 1)).all():
        raise BigPCAError(f"{argument}= is all zeros and ones, which could be names or a mask. Give True and False.")
    codes, labels = coords.indexes.get(dim, pd.RangeIndex(size)).factorize(use_na_sentinel=False)
    found = positions_of(pd.Index(names), labels)
    if (found < 0).any():
        raise BigPCAError(
            f"{argument}= names {listing(names[found < 0])}, which the data does not have. Its {argument} are "
            f"{listing(labels, most=3)}: correct the names, or transpose the data if these are the wrong way round."
        )
    return np.isin(codes, found)
