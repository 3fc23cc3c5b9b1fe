"""Loops over values of which some are missing."""

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.compiling import compiled, inlined


@compiled
def observed_sums(tile: Array, weights: Array, row_gaps: Array) -> Array:
    """For each column: its gaps, and the weight, mean and squared deviations of its other values."""
    origin, sums = np.full(tile.shape[1], np.nan), np.zeros((4, tile.shape[1]))
    for j in range(tile.shape[1]):
        for i in range(len(tile)):
            if tile[i, j] == tile[i, j] or i == 64:  # A feature that is missing throughout would be searched whole.
                origin[j] = tile[i, j]
                break
    gaps, weight, first, second = sums[0], sums[1], sums[2], sums[3]
    late = np.isnan(origin).any()
    for i in range(len(tile)):
        row, own, count = tile[i], weights[i] if len(weights) else 1.0, 0
        for j in range(len(row) if late else 0):
            origin[j] = origin[j] if origin[j] == origin[j] else row[j]
        for j in range(len(row)):
            known = row[j] == row[j]
            deviation = row[j] - origin[j] if known else 0.0
            count += not known
            gaps[j] += not known
            weight[j] += own * known
            first[j] += own * deviation
            second[j] += own * deviation * deviation
        row_gaps[i] = count
    for j in range(len(origin)):
        if weight[j]:
            first[j], second[j] = origin[j] + first[j] / weight[j], max(0.0, second[j] - first[j] ** 2 / weight[j])
    return sums


@compiled
def observed_entries(features: Array, values: Array, weights: Array, sums: Array) -> None:
    """Add single entries to what `observed_sums` gives, and the weight of the gaps to a fifth row."""
    for e in range(len(values)):
        j, own = features[e], weights[e] if len(weights) else 1.0
        if values[e] != values[e]:
            sums[0, j] += 1
            sums[4, j] += own
        else:
            step = values[e] - sums[2, j]
            sums[1, j] += own
            sums[2, j] += step * (own / sums[1, j])
            sums[3, j] += own * step * (values[e] - sums[2, j])


@inlined
def _add_outer(system: Array, vector: Array, sign: float) -> None:
    for a in range(len(vector)):
        factor, row = sign * vector[a], system[a]
        for b in range(len(vector)):
            row[b] += factor * vector[b]


@inlined
def _solve(system: Array, right: Array, least: float) -> None:
    """By Cholesky, in place. Rounding may take a pivot below the ``least`` eigenvalue."""
    for a in range(len(right)):
        for b in range(a + 1):
            rest = system[a, b]
            for c in range(b):
                rest -= system[a, c] * system[b, c]
            system[a, b] = rest / system[b, b] if b < a else np.sqrt(max(rest, least))
        for c in range(a):
            right[a] -= system[a, c] * right[c]
        right[a] /= system[a, a]
    for a in range(len(right) - 1, -1, -1):
        right[a] /= system[a, a]
        for c in range(a):
            right[c] -= system[a, c] * right[a]


@inlined
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for c in range(len(a)):
        total += a[c] * b[c]
    return total


@compiled
def centred_without_gaps(tile: Array, center: Array, out: Array) -> None:
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            deviation = tile[i, j] - center[j]
            out[i, j] = deviation if deviation == deviation else 0.0


@compiled
def complete_rows(tile: Array, products: Array, center: Array, scale: Array, loadings: Array, noise: float) -> None:
    """Fill each row's gaps from a ridge regression of its other values on their loadings.

    ``products`` are those of its known, standardised values with the loadings, and are used up.
    """
    whole = np.eye(loadings.shape[1]) * noise
    for vector in loadings:
        _add_outer(whole, vector, 1.0)
    system, gaps = np.empty_like(whole), np.empty(tile.shape[1] + 1, np.int64)
    for i in range(len(tile)):
        count = 0
        for j in range(tile.shape[1]):
            gaps[count] = j
            count += (tile[i, j] != tile[i, j]) & (center[j] == center[j])
        if count:
            system[:] = whole
            for j in gaps[:count]:
                _add_outer(system, loadings[j], -1.0)
            _solve(system, products[i], noise)
            for j in gaps[:count]:
                tile[i, j] = center[j] + scale[j] * _dot(loadings[j], products[i])


@compiled
def regress_lines(
    indptr: Array, indices: Array, data: Array, center: Array, scale: Array, loadings: Array, noise: float
) -> tuple[Array, Array]:
    """The same regression for each sparse line, on its stored values alone: coefficients, and residuals of those."""
    count = loadings.shape[1]
    coefficients, residuals, system = np.zeros((len(indptr) - 1, count)), np.empty(len(data)), np.empty((count, count))
    for i in range(len(coefficients)):
        system[:], right = 0, coefficients[i]
        for a in range(count):
            system[a, a] = noise
        for e in range(indptr[i], indptr[i + 1]):
            j = indices[e]
            residuals[e] = (data[e] - center[j]) / scale[j]
            if residuals[e] == residuals[e]:
                _add_outer(system, loadings[j], 1.0)
                for a in range(count):
                    right[a] += residuals[e] * loadings[j, a]
        _solve(system, right, noise)
        for e in range(indptr[i], indptr[i + 1]):
            residuals[e] = residuals[e] - _dot(loadings[indices[e]], right) if residuals[e] == residuals[e] else 0.0
    return coefficients, residuals
