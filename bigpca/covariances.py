"""The covariance and correlation matrices of data."""

import math
from typing import Any

import numpy as np
import xarray as xr

from bigpca.blocks import Array, lapack
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Matrix
from bigpca.matrix.annotations import free_name
from bigpca.options import Options
from bigpca.passes import Reader, Session, check_gaps, open_matrix
from bigpca.passes.moments import summarise
from bigpca.paths import without_secrets
from bigpca.planning import find_route
from bigpca.planning.demand import of_covariance
from bigpca.planning.planner import worth_float32
from bigpca.result import Labeller
from bigpca.solvers.gram import mirror
from bigpca.statistics import check_count
from bigpca.summaries import CrossProduct, Moments


def covariance(data: Any, ddof: float = 1, *, tol: float = 1e-6, **reading: Any) -> xr.DataArray:
    """The covariance matrix of the features, from one read of the data.

    Parameters
    ----------
    data : path or array
        Anything that :func:`bigpca.pca` takes.
    ddof : float
        The divisor is ``n - ddof``.
    tol : float
        The error allowed in an entry, relative to its two standard deviations. Below 5e-7, float32 is never used.
    **reading
        Those of :func:`bigpca.moments`, such as ``features``, ``transpose`` and ``memory``.

    Returns
    -------
    xarray.DataArray
        Over the feature dimensions, and a copy of them whose names end in ``_2``. The coordinate ``center`` has the
        means. Features that are missing throughout are NaN.

    Examples
    --------
    >>> import pandas as pd
    >>> covariance(pd.DataFrame({"a": [1, 2, 3], "b": [6, 4, 2]})).sel(feature="a", feature_2="b").item()
    -2.0
    """
    return _matrix(data, False, ddof, tol, reading)


def correlation(data: Any, *, tol: float = 1e-6, **reading: Any) -> xr.DataArray:
    """The correlation matrix of the features, otherwise as :func:`covariance`. Constant features are NaN.

    Examples
    --------
    >>> correlation(np.array([[1, 6], [2, 4], [3, 2]])).values.round(9)
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    return _matrix(data, True, 1, tol, reading)


def _matrix(data: Any, scale: bool, ddof: float, tol: float, reading: dict[str, Any]) -> xr.DataArray:
    options = Options.of_reading(reading, ddof=ddof, tol=tol)
    with without_secrets(options.storage_options), Session(options) as session:
        matrix = open_matrix(session, data)
        check_count(n := matrix.shape[0], ddof)
        moments, values = _scatter(session, matrix)
    masked = check_gaps(moments, matrix.labels)
    if not np.isfinite(moments.m2).all():
        raise BigPCAError("The data is so large that its squares overflow float64. Divide it by a constant.")
    np.fill_diagonal(values, moments.m2)
    mirror(values)
    if scale:
        _correlate(values)
    else:
        values /= n - ddof
        values[masked] = values[:, masked] = np.nan
    center = None if scale else np.where(masked, np.nan, moments.mean)
    labelled = _labelled(values.T, center, matrix).rename("correlation" if scale else "covariance")
    return labelled.assign_attrs(n_observations=n, ddof=ddof)


def _correlate(values: Array) -> None:
    factors = np.where(values.diagonal() > 0, values.diagonal(), np.nan) ** -0.5
    for column, factor in zip(values.T, factors, strict=True):
        column *= factor * factors  # In this order, the matrix stays exactly symmetric.
    np.fill_diagonal(np.clip(values, -1, 1, out=values), factors / factors)


def _scatter(session: Session, matrix: Matrix) -> tuple[Moments, Array]:
    """The moments are summed in float64, so the diagonal shows whether float32 has been enough."""
    if (p := matrix.shape[1]) ** 2 > lapack.MOST_ELEMENTS:
        raise BigPCAError(
            f"A matrix of {counted(p, 'feature')} is past the limit of {math.isqrt(lapack.MOST_ELEMENTS):,}. "
            "Take a subset with features=, or check transpose=."
        )
    tol = session.options.tol
    single = not matrix.sparsity and np.can_cast(matrix.store.dtype, np.float32) and worth_float32(matrix, tol)
    with Reader(matrix, session.engine) as reader:

        def scatter(precision: str) -> tuple[Moments, Array]:
            reader.follow(find_route(matrix, of_covariance(matrix, precision), session.engine.resources))
            moments, factor = summarise(reader, CrossProduct)
            return moments, factor.matrix

        if single:
            moments, values = scatter("float32")
            if (np.abs(values.diagonal() - moments.m2) <= tol / 3 * moments.m2).all():
                return moments, values
            del values
        return scatter("float64")


def _labelled(values: Array, center: Array | None, matrix: Matrix) -> xr.DataArray:
    labeller, cells = Labeller(matrix.labels), matrix.labels.cells
    shape, dims = tuple(matrix.labels.feature_sizes.values()), labeller.feature_dims
    if cells is not None:
        values, subset = np.full((math.prod(shape),) * 2, np.nan), values
        values[np.ix_(cells, cells)] = subset
    first = labeller.dataset({}, dims, {})
    others = {dim: free_name(f"{dim}_2", first) for dim in dims}
    second = {others[dim]: (others[dim], first[dim].values, first[dim].attrs) for dim in dims if dim in first.indexes}
    first = first if center is None else first.assign_coords(center=labeller.per_feature(center))
    return xr.DataArray(values.reshape(shape * 2), first.coords, [*dims, *others.values()]).assign_coords(second)
