"""A PCA of a covariance matrix that is already known."""

import math
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.assembly import labelled_solution
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing
from bigpca.matrix import Labels
from bigpca.matrix.subset import positions_of
from bigpca.options import Options, is_number
from bigpca.passes import Features, Solution
from bigpca.passes.attempt import solution_of_spectrum
from bigpca.passes.decomposition import Decomposition
from bigpca.result import Labeller
from bigpca.solvers import GRAM_64, Wanted
from bigpca.solvers.gram import Gram
from bigpca.summaries import CrossProduct

_ROUNDING = 1e-6  # Of a correlation; and, for each feature, of its matrix's least eigenvalue.


def from_covariance(
    matrix: Any, scale: bool = False, *, n_components: int | float | None = None, n_observations: int | None = None
) -> xr.Dataset:
    """The result that :func:`bigpca.pca` gives for data with this covariance matrix, without scores.

    Parameters
    ----------
    matrix : array, DataFrame or DataArray
        Symmetric, or with one triangle left NaN. Its centre is zero, unless it came from :func:`bigpca.covariance`.
    scale : bool
        Decompose the correlations instead.
    n_components : int, float or None
        As in :func:`bigpca.pca`.
    n_observations : int, optional
        How many gave the matrix. Limits and standard errors need it.

    Examples
    --------
    >>> from_covariance([[1, 1.5], [1.5, 4]]).explained_variance.values.round(3)
    array([4.621, 0.379])
    >>> from_covariance([[1, 1.5], [1.5, 4]], scale=True).explained_variance_ratio.values.round(3)
    array([0.875, 0.125])
    """
    attrs = matrix.attrs if isinstance(matrix, xr.DataArray) else {}
    options = Options(n_components, scale=scale, ddof=attrs.get("ddof", 1), solver="gram", scores=False)
    n: Any = attrs.get("n_observations") if n_observations is None else n_observations
    if n is not None and not (is_number(n) and n % 1 == 0 and n > options.ddof):
        raise BigPCAError(f"n_observations={n!r} is not valid. Give a whole number above {options.ddof}.")
    values, labels, center = _opened(matrix)
    masked = _complete(values, labels)
    divisor, variance = 1 if n is None else n - options.ddof, values.diagonal().copy()
    deviation = np.where(variance > 0, np.sqrt(variance), 1) if scale else np.ones(len(values))
    weights = (variance > 0) / deviation
    total = divisor * float(variance @ weights**2)
    center, deviation, variance = (np.where(masked, np.nan, part) for part in (center, deviation, variance))
    features = Features(center, deviation, variance, weights, np.zeros(len(values)), total)
    solution = _solution(CrossProduct(values.T).weighted(weights * divisor**0.5), features, options)
    result = labelled_solution(solution, labels, Labeller(labels), options, divisor + options.ddof)
    result = result.assign_attrs(observation_axis=0, n_observations=n and int(n))
    if n is None:
        del result.attrs["n_observations"], result["singular_values"]
    return result


def _solution(product: CrossProduct, features: Features, options: Options) -> Solution:
    live, present = int(features.live.sum()), int((~features.masked).sum())
    count = options.count or (live if options.scale else present)
    if count > present:
        raise BigPCAError(f"n_components={count} is too many. Ask for {present} or fewer.")
    spectrum = Gram().decompose(product, Wanted(min(count, live), options.share and options.share * features.total))
    count = len(spectrum.squares) if options.share else count
    return solution_of_spectrum(Decomposition(features, spectrum, count, live), GRAM_64)


def _opened(matrix: Any) -> tuple[Array, Labels, Array]:
    """A copy of the values, the features' labels, and their means."""
    given = square_matrix(matrix, "covariance matrix")
    if given.dtype.kind == "c":
        raise BigPCAError("The covariance matrix has complex entries. Give a real one.")
    half = given.ndim // 2
    if "center" in given.coords and set(given.center.dims) == set(given.dims[half:]):  # It has been transposed.
        given = given.T
    sizes = dict(zip(map(str, given.dims[:half]), given.shape, strict=False))
    coords = given.coords.to_dataset().drop_dims(given.dims[half:], errors="ignore")
    p = math.prod(sizes.values())
    center = coords["center"].variable.set_dims(sizes).values.ravel() if "center" in coords else np.zeros(p)
    labels = Labels("observation", sizes, coords.drop_vars("center", errors="ignore"))
    return np.array(given.values.reshape(p, p), np.float64, order="C"), labels, center


def square_matrix(matrix: Any, noun: str) -> xr.DataArray:
    """Numbers, with the same labels along the first half of the dimensions as along the second."""
    try:
        if isinstance(matrix, pd.DataFrame):
            rows, columns = matrix.index, matrix.columns
            names = rows if isinstance(columns, pd.RangeIndex) else columns
            rows = names if isinstance(rows, pd.RangeIndex) else rows
            coords = [("feature", rows.to_flat_index().to_numpy()), ("feature_2", names.to_flat_index().to_numpy())]
            matrix = xr.DataArray(matrix.to_numpy(na_value=np.nan), coords)
        if not isinstance(matrix, xr.DataArray):
            matrix = xr.DataArray(np.asarray(matrix), dims=("feature", "feature_2"))
        matrix = matrix if matrix.dtype.kind in "fc" else matrix.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise BigPCAError(
            f"The {noun} is not a square table of numbers. Give an array, or a DataFrame with the names as its index."
        ) from error
    half = matrix.ndim // 2
    if not matrix.size or not half or matrix.shape[:half] != matrix.shape[half:]:
        raise BigPCAError(f"The {noun} has shape {matrix.shape}. Give a square one; for data, use bigpca.pca.")
    for first, second in zip(matrix.dims[:half], matrix.dims[half:], strict=True):
        rows, columns = matrix.indexes.get(first), matrix.indexes.get(second)
        if rows is not None and columns is not None and not rows.equals(columns):
            order = positions_of(rows, columns) if columns.is_unique and rows.is_unique else np.full(len(rows), -1)
            if (order < 0).any():
                raise BigPCAError(
                    f"The {noun} has no single column for its rows {listing(rows[order < 0])}. "
                    "Name both alike, or give its bare values."
                )
            matrix = matrix.isel({second: order})
    return matrix


def _complete(values: Array, labels: Labels) -> Array:
    """Fill in an empty triangle, and refuse what no data could give. Returns the mask of features without values."""
    np.copyto(values, values.T.copy(), where=np.isnan(values))
    masked = np.isnan(values).all(axis=0)
    values[masked] = values[:, masked] = 0

    def refuse(faults: Array, cause: str) -> None:
        if faults.any():
            row, column = map(labels.feature_name, np.argwhere(faults)[0])
            raise BigPCAError(
                f"The covariance matrix {cause}, at row {row}, column {column}. Correct that entry. For data, use "
                "bigpca.pca; for any other square matrix, bigpca.analysis.spectral."
            )

    refuse(~np.isfinite(values), "has a missing or infinite value")
    refuse(np.diag(values.diagonal() < 0), "has a negative variance")
    bound = np.outer(deviation := np.sqrt(values.diagonal()), deviation)
    refuse(np.abs(values - values.T) > _ROUNDING * bound, "is not symmetric")
    refuse(np.abs(values) > (1 + _ROUNDING) * bound, "implies a correlation beyond 1")
    if not deviation.any():
        raise BigPCAError("The covariance matrix has no variance. Check that it is the right one.")
    correlations = np.divide(values, bound, out=bound, where=bound > 0)
    try:
        np.linalg.cholesky(correlations + _ROUNDING * len(values) * np.eye(len(values)))
    except np.linalg.LinAlgError as error:
        raise BigPCAError(
            "The matrix has a negative eigenvalue, so no data has these covariances. Check its entries, and give more "
            "digits if they are rounded. bigpca.analysis.spectral decomposes any square matrix."
        ) from error
    return masked
