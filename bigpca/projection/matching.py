"""Find a result's features in new data."""

import math
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix import POSITIONS, Labels, Source
from bigpca.matrix.subset import in_order_of, positions_of, same_labels
from bigpca.result import storable_names
from bigpca.result.labelling import LEVELS


class Match(NamedTuple):
    """The axis of the new data's observations, and for each of its features the flat position in the fit, or -1."""

    axis: int
    places: Array


def match(fitted: xr.DataArray, usual: int, source: Source, axis: int | None, needed: Array, absent: str) -> Match:
    """``fitted`` has the fitted features' labels, and ``needed`` flags those that the scores depend on.

    Without ``axis``, the observations lie along the ``usual`` one, unless names show that the data is turned.
    """
    ndim = len(source.dims)
    if ndim != fitted.ndim + 1:
        raise BigPCAError(
            f"The data has {ndim} dimensions, and the result needs {fitted.ndim + 1}: one for the "
            f"observations, and {listing(fitted.dims)}. Give data of the same form as was fitted."
        )
    names, usual = list(storable_names(source.dims).values()), usual if source.usual_axis is None else source.usual_axis
    spare = [a for a, name in enumerate(names) if name not in fitted.dims]
    axes = [axis] if axis is not None else spare if len(spare) == 1 else [usual]
    if axis is None and len(spare) > 1 and ndim == 2 and _has_names(fitted, fitted.dims[0]):
        axes += [1 - usual] if source.dims[usual] in source.coords.indexes else []
    refusals = []
    partial: list[tuple[Array, Match]] = []
    for candidate in axes:
        try:
            found = Match(candidate, _places(fitted, source, candidate, names))
        except BigPCAError as error:
            refusals += [] if partial else [error]
            continue
        if not len(lacking := np.setdiff1d(np.flatnonzero(needed), found.places)):
            return found
        partial.append((lacking, found))
    if not partial or (refusals and min(len(lacking) for lacking, _ in partial) == needed.sum()):
        raise refusals[0]
    lacking, found = min(partial, key=lambda entry: len(entry[0]))
    _report(fitted, source, found.axis, lacking, int(needed.sum()), absent)
    return found


def _report(fitted: xr.DataArray, source: Source, axis: int, lacking: Array, needed: int, absent: str) -> None:
    labels = Labels("", {str(dim): size for dim, size in fitted.sizes.items()}, fitted.coords.to_dataset())
    names = listing([labels.feature_name(position) for position in lacking[:8]], len(lacking))
    text = f"The data lacks {len(lacking):,} of the {counted(needed, 'feature')} that the scores depend on: {names}."
    if absent != "raise" and len(lacking) < needed:
        warn(f"{text} It has the other {1 - len(lacking) / needed:.1%}.")
        return
    own = source.coords.indexes.get(source.dims[-1 if axis == 0 else 0], ())
    remedy = "" if len(lacking) == needed else ', or set absent="mean", "zero" or "lstsq"'
    raise BigPCAError(
        f"{text} It has {listing(own, most=3)}. Add or rename those features, fit again on the shared ones with "
        f"features={remedy}."
    )


def _places(fitted: xr.DataArray, source: Source, axis: int, names: list[str]) -> Array:
    axes = [other for other in range(len(source.dims)) if other != axis]
    # Dimensions pair up by name, and those left over in order.
    spare = iter(dim for dim in fitted.dims if dim not in [names[other] for other in axes])
    dims = {names[other] if names[other] in fitted.dims else next(spare): other for other in axes}
    found = {
        dim: _find(fitted, dim, *_name_pair(fitted, dim, source, source.dims[other]), source.store.shape[other])
        for dim, other in dims.items()
    }
    if all((at >= 0).all() for at in found.values()):
        _check_coordinates(fitted, source, {dim: source.dims[other] for dim, other in dims.items()}, found)
    along = []
    for dim, other in dims.items():
        stride, there = math.prod(fitted.shape[fitted.dims.index(dim) + 1 :]), np.flatnonzero(found[dim] >= 0)
        positions = np.full(source.store.shape[other], -fitted.size)
        positions[found[dim][there]] = there * stride
        along.append(positions)
    return reduce(np.add.outer, along).clip(-1)


def _name_pair(fitted: xr.DataArray, dim: Any, source: Source, theirs: str) -> tuple[pd.Index | None, pd.Index | None]:
    """The names on each side. Where one has no index, a text coordinate that holds the same names serves."""

    def candidates(coords: Any, along: Any) -> list[pd.Index]:
        if along in coords.indexes and POSITIONS not in coords[along].attrs:
            return [coords.indexes[along]]
        return [pd.Index(c.values) for c in coords.values() if c.dims == (along,) and c.dtype.kind in "OUT"]

    levels = fitted[dim].attrs.get(LEVELS) or getattr(fitted.indexes.get(dim), "names", ())
    for names, labels in product(candidates(fitted.coords, dim), candidates(source.coords.coords, theirs)):
        labels = in_order_of(levels, labels)
        if names.is_unique and labels.is_unique and (positions_of(names, labels) >= 0).any():
            return names, labels
    return fitted.indexes[dim] if _has_names(fitted, dim) else None, in_order_of(
        levels, source.coords.indexes.get(theirs)
    )


def _has_names(fitted: xr.DataArray, dim: Any) -> bool:
    return dim in fitted.indexes and POSITIONS not in fitted[dim].attrs


def _check_coordinates(fitted: xr.DataArray, source: Source, dims: dict[Any, str], found: dict[Any, Array]) -> None:
    """Where features are paired by position, any other coordinate that both sides have must bear that out."""
    unnamed = {
        dim for dim, theirs in dims.items() if not _has_names(fitted, dim) or theirs not in source.coords.indexes
    }
    for name in set(fitted.coords) & set(source.coords.coords) - set(fitted.dims):
        ours, theirs = fitted[name].variable, source.coords[name].variable
        if unnamed.isdisjoint(ours.dims) or set(theirs.dims) != {dims[dim] for dim in ours.dims}:
            continue
        paired = theirs.transpose(*(dims[dim] for dim in ours.dims)).values[np.ix_(*(found[dim] for dim in ours.dims))]
        if not same_labels(ours.values, paired):
            raise BigPCAError(
                f"The features have no index to match them by, and their coordinate {name!r} differs from the fitted "
                "one. Put them in the fitted order, or drop that coordinate if it does not identify them."
            )


def _find(fitted: xr.DataArray, dim: Any, names: pd.Index | None, labels: pd.Index | None, length: int) -> Array:
    """Where each entry of a fitted dimension is in the new data, or -1: by name if both have any, else by position."""
    size = fitted.sizes[dim]
    if names is None and fitted[dim].attrs.get(POSITIONS) == length:
        return fitted[dim].values
    # pandas numbers columns that have no names.
    numbered = (
        labels is not None and labels.equals(pd.RangeIndex(length)) and names is not None and names.dtype.kind == "O"
    )
    numbered = numbered and (positions_of(names, pd.RangeIndex(length)) < 0).all()
    if names is None or labels is None or numbered or names.equals(labels):
        if length == size:
            return np.arange(size)
        raise BigPCAError(
            f"The data has {length:,} entries along {dim!r} and the result has {size:,}, and there are no names to "
            "match them by. Give the features that were fitted, in the same order."
        )
    labels = labels.to_flat_index()
    repeats = labels.duplicated(keep=False)
    ambiguous = [*names[names.duplicated()], *labels[repeats & labels.isin(names)].unique()]
    if ambiguous:
        raise BigPCAError(
            f"Features cannot be matched by name, because {listing(ambiguous)} are repeated. Make the names unique."
        )
    found = positions_of(names, labels[~repeats])
    return np.append(np.flatnonzero(~repeats), -1)[found]
