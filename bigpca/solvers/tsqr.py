"""The SVD of the R of a tall-skinny QR: as accurate as an SVD of the whole matrix."""

import numpy as np
import scipy.linalg

from bigpca.blocks import Array
from bigpca.solvers.base import EPSILON, Spectrum, Wanted
from bigpca.summaries import Triangle


class TSQR:
    name = "tsqr"
    summary = Triangle
    tile_copies = 1
    largest_size = 23_000  # The SVD's workspace has 4 n² entries.

    def decompose(self, factor: Triangle, wanted: Wanted) -> Spectrum:
        diagonal = np.einsum("ij,ij->j", factor.matrix, factor.matrix)
        _, values, rows = scipy.linalg.svd(factor.matrix, full_matrices=False, overwrite_a=True, check_finite=False)
        count = wanted.among(values**2)
        return Spectrum(values[:count] ** 2, rows[:count].T.copy(), diagonal)

    def uncertainty(self, spectrum: Spectrum, total: float, precision: str, tiles: int) -> Array:
        error = 4 * EPSILON * total**0.5  # Of a singular value.
        drift = abs(spectrum.diagonal.sum() - total)
        return error * (2 * np.sqrt(spectrum.squares) + error) + drift / total * spectrum.squares

    def workspace(self, size: int, count: int) -> int:
        return 8 * 8 * size**2
