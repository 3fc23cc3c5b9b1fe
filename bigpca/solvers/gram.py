"""Eigenvectors of the cross product: the fastest way, but it squares the condition number."""

import math
from functools import partial

import numpy as np
import scipy.linalg

from bigpca.blocks import Array, lapack
from bigpca.solvers.base import EPSILON, Spectrum, Wanted
from bigpca.summaries import CrossProduct

_LARGEST_FOR_ALL = 32_000  # The workspace of divide and conquer has 2 n² entries.


class Gram:
    name = "gram"
    summary = CrossProduct
    tile_copies = 0
    largest_size = math.isqrt(lapack.MOST_ELEMENTS)

    def decompose(self, factor: CrossProduct, wanted: Wanted) -> Spectrum:
        matrix, size, count = factor.matrix, len(factor.matrix), wanted.most
        diagonal = matrix.diagonal().copy()
        if wanted.enough is not None:
            count = wanted.among(scipy.linalg.eigvalsh(matrix, check_finite=False)[::-1])
        values = vectors = np.empty(0)
        eigh = partial(scipy.linalg.eigh, matrix, overwrite_a=True, check_finite=False)
        if few := not _takes_all(size, count):
            mirror(matrix)  # LAPACK destroys only the lower triangle, so the upper serves as a copy.
            values, vectors = eigh(subset_by_index=(size - count, size - 1))
        if len(values) < count:  # LAPACK's search for a few can also come back short, among equal eigenvalues.
            np.fill_diagonal(matrix, diagonal)
            values, vectors = eigh(lower=not few, driver="evd" if not few and size <= _LARGEST_FOR_ALL else "evr")
        return Spectrum(np.maximum(values[::-1][:count], 0), vectors[:, ::-1][:, :count].copy(), diagonal)

    def uncertainty(self, spectrum: Spectrum, total: float, precision: str, tiles: int) -> Array:
        # The trace is known exactly from the moments, so its error shows any bias in the rounding.
        drift = abs(spectrum.diagonal.sum() - total)
        if precision == "float64":
            return np.full(len(spectrum.squares), 4 * EPSILON * total + drift)
        # Each tile rounds each entry on its own, so those errors average out.
        entries = np.einsum("ij,ij,i->j", spectrum.vectors, spectrum.vectors, spectrum.diagonal)
        rounding = float(np.finfo(np.float32).eps) / 2
        return rounding * entries / tiles**0.5 + (rounding + drift / total) * spectrum.squares + 4 * EPSILON * total

    def workspace(self, size: int, count: int) -> int:
        return 8 * size * (3 * size if _takes_all(size, count) else size + 2 * count + 64)


def mirror(matrix: Array) -> None:
    """Copy the lower triangle to the upper, in place."""
    for start in range(0, len(matrix), 64):
        band, below = slice(start, start + 64), slice(start + 64, None)
        matrix[band, band] = np.tril(matrix[band, band]) + np.tril(matrix[band, band], -1).T
        matrix[band, below] = matrix[below, band].T


def _takes_all(size: int, count: int) -> bool:
    """Past a fifth of the eigenvectors, computing all is quicker."""
    return size <= 200 or 5 * count > size
