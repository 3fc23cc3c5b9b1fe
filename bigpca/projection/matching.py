"""Find a result's features in new data."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing
from bigpca.matrix import POSITIONS, Matrix, Source, arrange
from bigpca.matrix.subset import positions_of
from bigpca.result import storable_names


def match(result: xr.Dataset, source: Source, axis: int | None, observations: Any) -> tuple[Matrix, Array]:
    """The new data's fitted features as a matrix, and the flat position in the result of each of its columns.

    Without ``axis``, the observations are along whichever axis leaves the features to be found, the fit's own first.
    """
    ndim, usual = len(source.dims), int(result.attrs["observation_axis"])
    if ndim != result.center.ndim + 1:
        raise BigPCAError(
            f"The data has {ndim} dimensions, and the result needs {result.center.ndim + 1}: one for the "
            f"observations, and {listing(result.center.dims)}. Give data of the same form as was fitted."
        )
    names = list(storable_names(source.names or ()).values())
    spare = [a for a, name in enumerate(names) if name not in result.center.dims]
    axes = [axis] if axis is not None else spare if len(spare) == 1 else sorted(range(ndim), key=lambda a: a != usual)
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
    named = [names[other] for other in axes] if names else []
    dims = named if set(named) == set(fitted.dims) else fitted.dims
    along = []
    for dim, other in zip(dims, axes, strict=True):
        found = _find(fitted, dim, source.coords.indexes.get(source.dims[other]), source.store.shape[other])
        stride = int(np.prod(fitted.shape[fitted.dims.index(dim) + 1 :]))
        positions = np.full(source.store.shape[other], -fitted.size)
        positions[found] = np.arange(len(found)) * stride
        along.append(positions)
    return reduce(np.add.outer, along).clip(-1)


def _find(fitted: xr.DataArray, dim: Any, labels: pd.Index | None, length: int) -> Array:
    """Where each fitted entry of one dimension is in the new data: by name if both have names, else by position."""
    names, size = fitted.indexes.get(dim), fitted.sizes[dim]
    if names is not None and fitted[dim].attrs.get(POSITIONS) == length:
        return names.to_numpy()
    if names is None or labels is None or POSITIONS in fitted[dim].attrs or names.equals(labels):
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
