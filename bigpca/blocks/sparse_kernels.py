"""Loops over compressed lines. They check no bounds: only what `Sparse.checked` has passed may reach them.

Positions are unsigned, which spares numba its test for negative indices.
"""

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.compiling import compiled

_CACHED_VALUES = 2**15


@compiled
def has_repeats(indptr: Array, indices: Array, width: int) -> bool:
    """Whether any line has an index twice. A line that rises or falls throughout is cleared at a glance."""
    seen_in = np.zeros(0, np.int64)
    for i in range(len(indptr) - 1):
        line = indices[indptr[i] : indptr[i + 1]]
        before, after, rises, falls = line[:-1], line[1:], 0, 0
        for e in range(len(after)):
            rises += before[e] < after[e]
            falls += before[e] > after[e]
        if max(rises, falls) < len(after):
            seen_in = seen_in if len(seen_in) else np.full(width, -1)
            for index in line:
                if seen_in[index] == i:
                    return True
                seen_in[index] = i
    return False


@compiled
def fits_exactly(data: Array, narrow: Array) -> bool:
    """Copy into an array of unsigned integers, and say whether every value survived."""
    top, changed = data.dtype.type(np.iinfo(narrow.dtype).max), 0
    for e in range(len(data)):
        whole = np.int32(data[e] if (data[e] >= 0) & (data[e] <= top) else data.dtype.type(0))
        narrow[e] = whole
        changed += data.dtype.type(whole) != data[e]
    return changed == 0


@compiled
def take_columns(indptr: Array, indices: Array, data: Array, places: Array) -> tuple[Array, Array, Array]:
    """Move each column to its place, dropping those whose place is negative."""
    new_indptr, new_indices = np.zeros_like(indptr), np.empty(len(indices) + 1, np.uint32)
    new_data, count = np.empty(len(data) + 1, data.dtype), np.uint64(0)
    for i in range(len(indptr) - 1):
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            place = places[indices[e]]
            new_indices[count], new_data[count] = place, data[e]  # Writing every entry is quicker than branching.
            count += np.uint64(place >= 0)
        new_indptr[i + 1] = count
    return new_indptr, new_indices[:count], new_data[:count]


@compiled
def densify(indptr: Array, indices: Array, data: Array, out: Array) -> None:
    for i in range(len(indptr) - 1):
        out[i] = 0
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            out[i, indices[e]] = data[e]


@compiled
def line_sums(indptr: Array, data: Array) -> Array:
    sums = np.zeros(len(indptr) - 1)
    for i in range(len(sums)):
        line, a, b, c, d = data[indptr[i] : indptr[i + 1]], 0.0, 0.0, 0.0, 0.0
        for q in range(len(line) // 4):  # Four sums, so that none waits for the last addition.
            a, b, c, d = a + line[4 * q], b + line[4 * q + 1], c + line[4 * q + 2], d + line[4 * q + 3]
        for e in range(len(line) // 4 * 4, len(line)):
            a += line[e]
        sums[i] = (a + b) + (c + d)
    return sums


@compiled
def scale_lines(indptr: Array, data: Array, factors: Array) -> Array:
    scaled = np.empty(len(data))
    for i in range(len(factors)):
        line, out, factor = data[indptr[i] : indptr[i + 1]], scaled[indptr[i] : indptr[i + 1]], factors[i]
        for e in range(len(line)):
            out[e] = line[e] * factor
    return scaled


@compiled
def shifted_squares(indptr: Array, indices: Array, data: Array, shifts: Array, weights: Array) -> Array:
    """What each line's entries add to the weighted sum of squares of an empty line less the shifts."""
    sums = np.zeros(len(indptr) - 1)
    for i in range(len(sums)):
        total = 0.0
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            if weights[indices[e]]:  # A masked column may hold NaN.
                total += weights[indices[e]] * data[e] * (data[e] - 2 * shifts[indices[e]])
        sums[i] = total
    return sums


@compiled
def column_sums(indices: Array, data: Array, width: int) -> Array:
    sums = np.zeros(width)
    for e in range(len(indices)):
        sums[indices[e]] += data[e]
    return sums


@compiled
def absorb(
    indptr: Array, indices: Array, data: Array, groups: Array, weights: Array, state: Array, totals: Array
) -> None:
    """Welford's update of each group's and column's weight, first value, mean less that, and squared deviations.

    The groups' ``totals`` are summed in the same order, so that a full column has exactly its group's.
    """
    for i in range(len(groups)):
        columns, weight = state[groups[i]], weights[i] if len(weights) else 1.0
        totals[groups[i]] += weight
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            j, value = indices[e], np.float64(data[e])
            count, mean = columns[j, 0], columns[j, 2]
            if count == 0:
                columns[j, 1] = value
            value -= columns[j, 1]
            step = value - mean
            mean += step * weight / (count + weight)
            columns[j, 0], columns[j, 2] = count + weight, mean
            columns[j, 3] += step * weight * (value - mean)


@compiled
def add_pairs(indptr: Array, indices: Array, data: Array, total: Array) -> None:
    """Add each line's outer product. Every pair of columns goes to one side of the diagonal, not both.

    Entries are visited by bands of columns, whose rows of the total then stay in cache.
    """
    shift = max(0, int(np.log2(_CACHED_VALUES / len(total))))
    free = np.zeros((len(total) >> shift) + 2, np.uint64)
    for index in indices:
        free[(index >> shift) + 1] += 1
    free, spans = np.cumsum(free), np.empty((len(indices), 2), np.uint32)
    for i in range(len(indptr) - 1):
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            band = indices[e] >> shift
            spans[free[band], 0], spans[free[band], 1] = e, indptr[i + 1]
            free[band] += 1
    for number in range(len(spans)):
        e = np.uint64(spans[number, 0])
        row, value = total[indices[e]], np.float64(data[e])
        for other in range(e, np.uint64(spans[number, 1])):
            row[indices[other]] += value * data[other]


@compiled
def fold_to_upper(total: Array) -> None:
    """Add the lower triangle to the upper, in squares that stay in cache."""
    size = len(total)
    for top in range(0, size, 32):
        for left in range(top, size, 32):
            for i in range(top, min(top + 32, size)):
                for j in range(max(left, i + 1), min(left + 32, size)):
                    total[i, j] += total[j, i]


@compiled
def bucket(keys: Array, buckets: int) -> tuple[Array, Array]:
    """A stable counting sort: where each key's run starts, and the order that makes the runs."""
    starts, order = np.zeros(buckets + 1, np.int64), np.empty(len(keys), np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts = np.cumsum(starts)
    free = starts.astype(np.uint64)
    for e in range(len(keys)):
        order[free[keys[e]]] = e
        free[keys[e]] += 1
    return starts, order
