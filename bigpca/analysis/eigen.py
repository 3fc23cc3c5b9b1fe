"""The spectral decomposition of a small square matrix, and the split of a vector along its directions."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from bigpca.analysis import facts
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing
from bigpca.known_matrix import square_matrix
from bigpca.matrix.subset import positions_of
from bigpca.projection import project
from bigpca.projection.rebuilding import units
from bigpca.solvers.vectors import signs

_LARGEST = 5000
_WORST_CONDITION = 1e6  # Rounding alone parts the vectors of a defective matrix by about 1e-8.
_EQUAL = 1e-10  # Eigenvalues of a Markov matrix.


def spectral(matrix: Any) -> xr.Dataset:
    """The eigenvalues and eigenvectors of a square matrix, symmetric or not, of up to 5,000 rows.

    Returns
    -------
    xarray.Dataset
        ``eigenvalues`` by falling magnitude; unit ``right`` vectors as columns; and ``left`` vectors as rows, scaled so
        that the matrix is ``right @ diag(eigenvalues) @ left``. They are complex only if they have to be. A Markov
        matrix, by rows or by columns, also gets its ``stationary`` distribution, if it has just one.

    Examples
    --------
    >>> spectral([[4, -2], [1, 1]]).eigenvalues.values.round(9)
    array([3., 2.])
    >>> spectral([[0.9, 0.1], [0.3, 0.7]]).stationary.values.round(9)
    array([0.75, 0.25])
    """
    if max(getattr(matrix, "shape", (0,)), default=0) > _LARGEST:
        raise BigPCAError(
            f"The matrix has shape {matrix.shape}, and spectral takes up to {_LARGEST:,} rows. Give fewer."
        )
    labelled = square_matrix(matrix, "matrix")
    if labelled.ndim != 2 or not np.isfinite(values := labelled.values + np.float64(0)).all():
        raise BigPCAError("The matrix has missing or infinite values, or more than two dimensions. Give a plain one.")
    eigenvalues, right = np.linalg.eigh(values) if np.array_equal(values, values.conj().T) else _diagonalised(values)
    rounded = np.round(eigenvalues / (np.abs(eigenvalues).max() or 1), 12)
    order = np.lexsort((-rounded.imag, -rounded.real, -np.abs(rounded).round(10)))
    eigenvalues, right = eigenvalues[order], right[:, order]
    right = right * signs(right.real)
    left, dim = np.linalg.inv(right), labelled.dims[0]
    found = xr.Dataset(
        {
            "eigenvalues": ("component", eigenvalues),
            "right": ((dim, "component"), right),
            "left": (("component", dim), left),
        },
        {"component": np.arange(len(order)) + 1, **({dim: labelled[dim].variable} if dim in labelled.indexes else {})},
    )
    for axis, vector in ((1, left[0]), (0, right[:, 0])):
        markov = np.isrealobj(values) and (values >= 0).all() and np.allclose(values.sum(axis), 1, rtol=0, atol=1e-6)
        if markov and (np.abs(eigenvalues - eigenvalues[0]) < _EQUAL).sum() == 1:
            return found.assign(stationary=(dim, np.abs(vector) / np.abs(vector).sum()))
    return found


def _diagonalised(values: Array) -> tuple[Array, Array]:
    """Balanced first, so that the units of the rows do not count as nearness to a defective matrix."""
    balanced, (units, _) = scipy.linalg.matrix_balance(values, permute=False, separate=True)
    eigenvalues, vectors = np.linalg.eig(balanced)
    if np.linalg.cond(vectors) > _WORST_CONDITION:
        _span_repeated(balanced, eigenvalues, vectors)
    if np.linalg.cond(vectors) > _WORST_CONDITION:
        doubled = eigenvalues[np.abs(np.linalg.svd(vectors)[2][-1]).argmax()]
        raise BigPCAError(
            f"The matrix cannot be diagonalised: its eigenvalue {np.real_if_close(doubled, 1e10):.6g} has too few "
            "independent eigenvectors, to within rounding. scipy.linalg.schur decomposes any matrix."
        )
    if np.isrealobj(values) and not eigenvalues.imag.any() and not vectors.imag.any():
        eigenvalues, vectors = eigenvalues.real, vectors.real
    vectors = vectors * units[:, None]
    return eigenvalues, vectors / np.linalg.norm(vectors, axis=0)


def _span_repeated(matrix: Array, eigenvalues: Array, vectors: Array) -> None:
    """LAPACK may give a repeated eigenvalue the same vector twice, although it has enough."""
    tolerance, left = 1e-14 * np.linalg.norm(matrix) * len(matrix) ** 0.5, np.ones(len(matrix), bool)
    for first in range(len(matrix)):
        copies = np.flatnonzero(left & (np.abs(eigenvalues - eigenvalues[first]) <= tolerance))
        left[copies] = False
        if len(copies) > 1:
            mean = eigenvalues[copies].mean()
            mean = mean.real if abs(mean.imag) <= tolerance else mean
            _, singular, rows = np.linalg.svd(matrix - mean * np.eye(len(matrix)))
            if singular[-len(copies)] <= tolerance:
                eigenvalues[copies], vectors[:, copies] = mean, rows[-len(copies) :].conj().T


def split(decomposition: xr.Dataset, vector: Any, **reading: Any) -> xr.DataArray:
    """Split a vector into its part along each component.

    Parameters
    ----------
    decomposition : xarray.Dataset
        From :func:`spectral`, whose parts sum to the vector. Or a result, whose parts are in the units that entered
        centring, and sum with ``center`` to the observation as :func:`bigpca.reconstruct` rebuilds it. With
        ``center=False``, they are its singular components.
    vector : array, Series or DataArray
        A value for each feature. For a result, also the name of a fitted observation.
    **reading
        As in :func:`bigpca.project`.

    Returns
    -------
    xarray.DataArray
        Components by features. Its coordinate ``coefficient`` is the multiple of each eigenvector.

    Examples
    --------
    >>> split(spectral([[4, -2], [1, 1]]), [3, 2]).values.round(9)
    array([[2., 1.],
           [1., 1.]])
    """
    if isinstance(decomposition, xr.Dataset) and "eigenvalues" in decomposition:
        directions, left = decomposition.right.T, decomposition.left
        coefficients = left.values @ _ordered(vector, left[left.dims[-1]])
    else:
        result = facts.checked(decomposition)
        directions, coefficients = result.components * units(result), _scores(result, vector, reading)
    weights = xr.Variable("component", coefficients)
    return (directions * weights).assign_coords(coefficient=weights).rename("parts")


def _ordered(vector: Any, features: xr.DataArray) -> Array:
    vector = vector.to_series() if isinstance(vector, xr.DataArray) else vector
    values = np.asarray(vector)
    if values.shape != features.shape or values.dtype.kind not in "biufc" or not np.isfinite(values).all():
        raise BigPCAError(f"The vector is not {features.size:,} finite numbers. Give one for each row of the matrix.")
    if not (isinstance(vector, pd.Series) and features.indexes) or isinstance(vector.index, pd.RangeIndex):
        return values
    names = features.to_index()
    rows = positions_of(names, vector.index) if vector.index.is_unique else np.full(len(names), -1)
    if (rows < 0).any():
        raise BigPCAError(f"The vector has no single value for {listing(names[rows < 0])}. Give it the matrix's names.")
    return values[rows]


def _scores(result: xr.Dataset, observation: Any, reading: dict[str, Any]) -> Array:
    if isinstance(observation, list) or getattr(observation, "ndim", 0) > 0:
        scores = project(result, np.asarray(observation) if isinstance(observation, list) else observation, **reading)
    else:
        result = facts.checked(result, "scores")
        dim = facts.observation_dim(result)
        try:
            scores = result.scores.sel({dim: observation})
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise BigPCAError(
                f"No fitted observation is named {observation!r}. They are {listing(result[dim].to_index(), most=3)}."
            ) from error
    if scores.size != result.sizes["component"]:
        raise BigPCAError(
            f"split takes one observation, and was given {scores.size // result.sizes['component']:,}. Choose one."
        )
    return scores.values.ravel().astype(np.float64)
