"""Find a result's features in new data."""

import math
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing
from bigpca.matrix import POSITIONS, Matrix, Source, arrange
from bigpca.matrix.subset import positions_of, spelled
from bigpca.result import storable_names


def match(result: xr.Dataset, source: Source, axis: int | None, observations: Any) -> tuple[Matrix, Array]:
    """The new data's fitted features as a matrix, and the flat position in the result of each of its columns.

    Without ``axis``, the observations lie as they did in the fit, unless names show that the data is turned.
    """
    ndim, usual = len(source.dims), int(result.attrs["observation_axis"])
    if ndim != result.center.ndim + 1:
        raise BigPCAError(
            f"The data has {ndim} dimensions, and the result needs {result.center.ndim + 1}: one for the "
            f"observations, and {listing(result.center.dims)}. Give data of the same form as was fitted."
        )
    names = list(storable_names(source.dims).values())
    spare = [a for a, name in enumerate(names) if name not in result.center.dims]
    axes = [axis] if axis is not None else spare if len(spare) == 1 else [usual]
    if axis is None and len(spare) > 1 and ndim == 2 and _has_names(result.center, result.center.dims[0]):
        axes += [1 - usual] if source.dims[usual] in source.coords.indexes else []
    refusals = []
    for candidate in axes:
        try:
            places = _places(result, source, candidate, names)
        except BigPCAError as error:
            refusals.append(error)
        else:
            return arrange(source, candidate, observations, places >= 0), places[places >= 0]
    raise refusals[0]


def _places(result: xr.Dataset, source: Source, axis: int, names: list[str]) -> Array:
    """For each of the new data's features, its flat position in the result, or -1."""
    fitted = result.center
    axes = [other for other in range(len(source.dims)) if other != axis]
    # Dimensions pair up by name, and those left over in order.
    spare = iter(dim for dim in fitted.dims if dim not in [names[other] for other in axes])
    dims = {names[other] if names[other] in fitted.dims else next(spare): other for other in axes}
    found = {
        dim: _find(fitted, dim, *_name_pair(fitted, dim, source, source.dims[other]), source.store.shape[other])
        for dim, other in dims.items()
    }
    _check_coordinates(fitted, source, {dim: source.dims[other] for dim, other in dims.items()}, found)
    along = []
    for dim, other in dims.items():
        stride = math.prod(fitted.shape[fitted.dims.index(dim) + 1 :])
        positions = np.full(source.store.shape[other], -fitted.size)
        positions[found[dim]] = np.arange(len(found[dim])) * stride
        along.append(positions)
    return reduce(np.add.outer, along).clip(-1)


def _name_pair(fitted: xr.DataArray, dim: Any, source: Source, theirs: str) -> tuple[pd.Index | None, pd.Index | None]:
    """The names on each side. Where one has no index, a text coordinate that holds the same names serves."""

    def candidates(coords: Any, along: Any) -> list[pd.Index]:
        if along in coords.indexes and POSITIONS not in coords[along].attrs:
            return [coords.indexes[along]]
        return [pd.Index(c.values) for c in coords.values() if c.dims == (along,) and c.dtype.kind in "OUT"]

    for names, labels in product(candidates(fitted.coords, dim), candidates(source.coords.coords, theirs)):
        if names.is_unique and labels.is_unique and (positions_of(names, labels) >= 0).any():
            return names, labels
    return fitted.indexes[dim] if _has_names(fitted, dim) else None, source.coords.indexes.get(theirs)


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
        a, b = pd.Index(ours.values.ravel()), pd.Index(paired.ravel())
        if not (a.equals(b) or spelled(a, b).equals(spelled(b, a))):
            raise BigPCAError(
                f"The features have no index to match them by, and their coordinate {name!r} differs from the fitted "
                "one. Put them in the fitted order, or drop that coordinate if it does not identify them."
            )


def _find(fitted: xr.DataArray, dim: Any, names: pd.Index | None, labels: pd.Index | None, length: int) -> Array:
    """Where each fitted entry of one dimension is in the new data: by name if both have names, else by position."""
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
    repeats = labels.duplicated(keep=False)
    ambiguous = [*names[names.duplicated()], *labels[repeats & labels.isin(names)].unique()]
    if ambiguous:
        raise BigPCAError(
            f"Features cannot be matched by name, because {listing(ambiguous)} are repeated. Make the names unique."
        )
    found = positions_of(names, labels[~repeats])
    if (found < 0).any():
        raise BigPCAError(
            f"The data lacks {(found < 0).sum():,} of the {counted(size, 'fitted label')} along {dim!r}: "
            f"{listing(names[found < 0])}. It has {listing(labels, most=3)}. "
            "Add or rename those features, or fit again on the shared ones with features=."
        )
    return np.flatnonzero(~repeats)[found]
