"""Loops over values of which some are missing."""

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.compiling import compiled, inlined, summing

_STRIP = 200  # Gaps of a row that are taken at once.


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
def _gather(loadings: Array, feature: int, strip: Array, place: int) -> None:
    """A feature has too few loadings to fill the processor's lanes, so a strip has them turned, as a column."""
    j, e = np.uint64(feature), np.uint64(place)
    for a in range(np.uint64(loadings.shape[1])):
        strip[a, e] = loadings[j, a]


@summing
def _add_products(system: Array, strip: Array, length: int, sign: float) -> None:
    """Add the products of the strip's rows, as far as ``length``, to the lower triangle."""
    for a in range(np.uint64(len(strip))):
        for b in range(a + np.uint64(1)):
            total = 0.0
            for e in range(np.uint64(length)):
                total += strip[a, e] * strip[b, e]
            system[a, b] += sign * total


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


@compiled
def centred_without_gaps(tile: Array, center: Array, out: Array) -> None:
    for i in range(len(tile)):
        for j in range(tile.shape[1]):
            deviation = tile[i, j] - center[j]
            out[i, j] = deviation if deviation == deviation else 0.0


@compiled
def complete_rows(
    tile: Array, products: Array, center: Array, scale: Array, loadings: Array, whole: Array, noise: float, least: float
) -> None:
    """Fill each row's gaps from a ridge regression of its other values on their loadings.

    ``products`` are those of its known, standardised values with the loadings, and are used up.
    ``whole`` is the system of a row without gaps. No gap gets less than ``least``.
    """
    system, strip, gaps = np.empty_like(whole), np.empty((len(whole), _STRIP)), np.empty(tile.shape[1] + 1, np.uint64)
    for i in range(len(tile)):
        count = 0
        for j in range(tile.shape[1]):
            gaps[np.uint64(count)] = j
            count += (tile[i, j] != tile[i, j]) & (center[j] == center[j])
        if not count:
            continue
        for a in range(len(whole)):
            for b in range(a + 1):
                system[a, b] = whole[a, b]
        for start in range(0, count, _STRIP):
            length = min(_STRIP, count - start)
            for e in range(length):
                _gather(loadings, gaps[start + e], strip, e)
            _add_products(system, strip, length, -1.0)
        causes = products[i]
        _solve(system, causes, noise)
        for gap in gaps[:count]:
            predicted = 0.0
            for a in range(len(causes)):
                predicted += loadings[gap, a] * causes[a]
            tile[i, gap] = max(least, center[gap] + scale[gap] * predicted)


@compiled
def regress_lines(
    indptr: Array, indices: Array, data: Array, center: Array, scale: Array, loadings: Array, noise: float
) -> tuple[Array, Array]:
    """The same regression for each sparse line, on its stored values alone: coefficients, and residuals of those."""
    count, lengths = loadings.shape[1], np.append(np.diff(indptr), 0)
    coefficients, residuals = np.empty((len(indptr) - 1, count)), np.empty(len(data))
    # The values are one more row of the strip, and so their products one more row of the system.
    system, strip = np.empty((count + 1, count + 1)), np.empty((count + 1, lengths.max()))
    for i in range(len(coefficients)):
        line, causes = slice(indptr[i], indptr[i + 1]), coefficients[i]
        features, values, rest = indices[line], data[line], residuals[line]
        for e in range(len(rest)):
            j = np.uint64(features[e])
            rest[e] = strip[count, e] = (values[e] - center[j]) / scale[j]
            _gather(loadings, j, strip, e)
            if rest[e] != rest[e]:
                rest[e] = strip[:, e] = 0.0
        system[:] = 0
        _add_products(system, strip, len(rest), 1.0)
        for a in range(count):
            system[a, a] += noise
            causes[a] = system[count, a]
        _solve(system, causes, noise)
        for a in range(count):
            cause = causes[a]
            for e in range(len(rest)):
                rest[e] -= cause * strip[a, e]
    return coefficients, residuals
