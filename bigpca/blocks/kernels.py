"""Loops over a C-ordered tile that NumPy would take several passes and float64 copies to do."""

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.compiling import across, compiled, either, row_by_row

UNWEIGHTED = np.empty(0)  # In place of a weight for each row.
NO_GAP = 2**53  # Later than any row, and exact as a float64.


@row_by_row("real[:, ::1], f8[::1], f8[::1]")
def column_sums(tile: Array, origin: Array, weights: Array) -> Array:
    """Weighted column sums of ``tile - origin``, in float64."""
    sums = np.zeros(tile.shape[1])
    for i in range(tile.shape[0]):
        weight = weights[i] if len(weights) else 1.0
        for j in across(tile.shape[1]):
            sums[j] += (tile[i, j] - origin[j]) * weight
    return sums


@row_by_row("real[:, ::1], f8[::1], f8[::1], f8[::1]")
def center_columns(tile: Array, origin: Array, shift: Array, weights: Array) -> Array:
    """Subtract ``origin``, then ``shift``, and multiply by the weights' roots, in place, rounding once.

    Returns the columns' sums of squares.
    """
    squares = np.zeros(tile.shape[1])
    for i in range(tile.shape[0]):
        root = np.sqrt(weights[i]) if len(weights) else 1.0
        for j in across(tile.shape[1]):
            deviation = ((tile[i, j] - origin[j]) - shift[j]) * root
            squares[j] += deviation * deviation
            tile[i, j] = deviation
    return squares


@row_by_row("real[:, ::1], f8[::1]")
def subtract_center(tile: Array, center: Array) -> None:
    """Subtract a known centre in place. Columns whose centre is NaN are masked, and become zero."""
    for i in range(tile.shape[0]):
        for j in across(tile.shape[1]):
            deviation = tile[i, j] - center[j]
            tile[i, j] = either(center[j] == center[j], deviation, 0.0)


@row_by_row("real[:, ::1]")
def column_squares(tile: Array) -> Array:
    """Sums of squares of the columns, in float64."""
    squares = np.zeros(tile.shape[1])
    for i in range(tile.shape[0]):
        for j in across(tile.shape[1]):
            squares[j] += np.float64(tile[i, j]) ** 2
    return squares


@compiled
def row_squares(tile: Array, weights: Array) -> Array:
    """Weighted sums of squares of the rows, in float64."""
    sums, whole = np.zeros(len(tile)), len(weights) // 4 * 4
    for i in range(len(tile)):
        row, a, b, c, d = tile[i], 0.0, 0.0, 0.0, 0.0
        for j in range(0, whole, 4):  # Four sums, so that none waits for the last addition.
            a, b = a + weights[j] * row[j] * row[j], b + weights[j + 1] * row[j + 1] * row[j + 1]
            c, d = c + weights[j + 2] * row[j + 2] * row[j + 2], d + weights[j + 3] * row[j + 3] * row[j + 3]
        for j in range(whole, len(weights)):
            a += weights[j] * row[j] * row[j]
        sums[i] = (a + b) + (c + d)
    return sums


@row_by_row("real[:, ::1], i8")
def zero_gaps(tile: Array, first_row: int) -> tuple[Array, Array, Array]:
    """Replace NaN and infinity by zero. Returns, for each column, how many of each, and the first one's row."""
    nans = np.zeros(tile.shape[1], np.int64)
    gaps = np.zeros(tile.shape[1], np.int64)
    first = np.full(tile.shape[1], NO_GAP)
    for i in range(tile.shape[0]):
        for j in across(tile.shape[1]):
            value = tile[i, j]
            finite = abs(value) < np.inf
            nans[j] += value != value
            gaps[j] += ~finite
            first[j] = either(finite | (first[j] < NO_GAP), first[j], first_row + i)
            tile[i, j] = either(finite, value, 0)
    return nans, gaps - nans, first


@row_by_row("f8[:, ::1], real[:, ::1]")
def add_upper(total: Array, part: Array) -> None:
    """Add the upper triangle of ``part`` to that of ``total``."""
    for i in range(total.shape[0]):
        to, row = total[i, i:], part[i, i:]
        for j in across(len(row)):
            to[j] += row[j]
