"""The last touches to components, which are the columns of a C-ordered array and are changed in place."""

import numpy as np
import scipy.linalg

from bigpca.blocks import Array

_TIE = 1e-5  # Far above rounding, so that entries equal in exact arithmetic always tie.
_BLOCK = 2**17  # Elements.


def signs(vectors: Array) -> Array:
    """The sign that makes each column's largest entry positive; in a tie, the first such entry."""
    highest, lowest = vectors.max(axis=0), -vectors.min(axis=0)
    result, level = np.where(highest >= lowest, 1.0, -1.0), np.maximum(highest, lowest) * (1 - _TIE)
    for column in np.flatnonzero(np.minimum(highest, lowest) >= level):
        values = vectors[:, column]
        result[column] = -1.0 if values[np.argmax(np.abs(values) >= level[column])] < 0 else 1.0
    return result


def orthonormalise(vectors: Array, null: Array, live: Array) -> None:
    """Make each column a unit vector orthogonal to those before it, by Cholesky QR.

    Columns flagged ``null`` have no direction of their own, and get an arbitrary one within the ``live`` rows.
    """
    rng, count = np.random.default_rng(0), vectors.shape[1]
    for column in np.flatnonzero(null):
        vectors[:, column] = rng.standard_normal(len(vectors)) * live
    while True:
        overlap = vectors.T @ vectors
        norms = np.sqrt(overlap.diagonal())
        overlap /= np.outer(norms, norms)
        settled = scipy.linalg.eigvalsh(overlap, subset_by_index=(0, 0))[0] > 0.01
        # Nearly parallel columns part over a few rounds: the shift keeps the factor real, the noise parts equal ones.
        factor = scipy.linalg.cholesky(overlap + (0 if settled else 1e-10) * np.eye(count))
        inverse = scipy.linalg.solve_triangular(factor, np.eye(count)) / norms[:, None]
        step = max(256, _BLOCK // count)
        for start in range(0, len(vectors), step):
            block = vectors[start : start + step]
            block[...] = block @ inverse
            if not settled:
                block += (
                    rng.standard_normal(block.shape) * (1e-16 / len(vectors) ** 0.5) * live[start : start + step, None]
                )
        if settled:
            return
