"""Products of dense or sparse tiles with a few vectors, and cross products of sparse tiles."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import CACHE_LINE, Array, lapack, sparse_kernels
from bigpca.blocks.sparse import Sparse, Splitter

_FULL_FOR_BLAS = 0.17  # The share of stored entries above which BLAS multiplies a column sooner than a loop.
_FLOAT32_LINES = 4096  # Summed in float32 before the sum moves to float64.


class Shifted(NamedTuple):
    """Sparse lines, each less its own ``shift`` at every position, stored or not."""

    lines: Sparse
    shift: Array


Lines = Array | Sparse | Shifted


def _zero_panels(length: int, count: int, dtype: Any) -> Array:
    """Vectors in groups that fill a cache line, and start on one: shape (groups, length, vectors in a group)."""
    lane = CACHE_LINE // np.dtype(dtype).itemsize
    shape = -(-count // lane), length, lane
    memory = np.zeros(math.prod(shape) + lane, dtype)
    start = -memory.ctypes.data % CACHE_LINE // memory.itemsize
    return memory[start : start + math.prod(shape)].reshape(shape)


def _padded(values: Any, lines: int, count: int, dtype: Any) -> Array:
    """A row of values for each line, filled up with zeros to whole cache lines."""
    lane = CACHE_LINE // np.dtype(dtype).itemsize
    rows = np.empty((lines, -(-count // lane) * lane), dtype)
    rows[:, :count], rows[:, count:] = values, 0
    return rows


def _multiply(lines: Sparse, vectors: Array, rows: Array, sums: Array) -> None:
    from bigpca.blocks import panel_kernels  # It imports numba.

    panel_kernels.multiply(*lines.arrays, vectors, rows, sums)


def _columns(panels: Array, count: int) -> Iterable[tuple[slice, Array]]:
    lane = panels.shape[2]
    return ((slice(i * lane, (i + 1) * lane), panel[:, : count - i * lane]) for i, panel in enumerate(panels))


class Basis:
    """Vectors, as columns, laid out for the kinds of tile that they will meet."""

    def __init__(self, vectors: Array, dtype: Any, dense: bool = True, sparse: bool = False) -> None:
        (self.length, self.count), self.dtype = vectors.shape, np.dtype(dtype)
        if dense:
            self._matrix = vectors.astype(dtype, copy=False)
        if sparse:
            self._panels, self._sums = _zero_panels(self.length, self.count, dtype), vectors.sum(axis=0)
            for columns, panel in _columns(self._panels, self.count):
                with np.errstate(over="ignore"):  # The product shows it, and a wider type takes over.
                    panel[...] = vectors[:, columns]

    def times(self, tile: Lines, start: Array | None = None, back: "TransposedSum | None" = None) -> Array:
        """``tile @ vectors``, plus ``start`` if the tile is sparse. ``back`` takes the tile's transpose times that."""
        if not isinstance(tile, Sparse | Shifted):
            rows = (tile := tile.astype(self.dtype, copy=False)) @ self._matrix
            if back is not None:
                back.add(tile, rows)
            return rows
        lines, start = (tile.lines, -np.outer(tile.shift, self._sums)) if isinstance(tile, Shifted) else (tile, start)
        padded = _padded(0 if start is None else start, len(lines), self.count, self.dtype)
        sums = self._panels[:0] if back is None else back.panels(len(lines))
        _multiply(lines, self._panels, padded, sums)
        rows = np.ascontiguousarray(padded[:, : self.count])
        if back is not None and isinstance(tile, Shifted):
            back.shifted += tile.shift @ rows
        return rows


class TransposedSum:
    """The sum of ``tile.T @ rows`` over tiles: multiplied in ``dtype``, and summed in float64."""

    def __init__(self, length: int, count: int, dtype: Any) -> None:
        self._total, self._dtype, self.shifted = np.zeros((length, count)), np.dtype(dtype), np.zeros(count)
        self._panels: Array | None = None
        self._lines = 0

    def add(self, tile: Array | Sparse, rows: Array) -> None:
        if isinstance(tile, Sparse):
            sums = self.panels(len(tile))
            _multiply(tile, sums[:0], _padded(rows, len(rows), rows.shape[1], self._dtype), sums)
        else:
            self._total += tile.T @ rows

    def panels(self, lines: int) -> Array:
        """Where a kernel is to add the products of so many sparse lines."""
        if self._dtype == np.float32 and self._lines >= _FLOAT32_LINES:
            self._flush()
        if self._panels is None:
            self._panels = _zero_panels(len(self._total), len(self.shifted), self._dtype)
        self._lines += lines
        return self._panels

    def total(self) -> Array:
        self._flush()
        self._total -= self.shifted
        return self._total

    def _flush(self) -> None:
        if self._panels is not None and self._lines:
            for columns, panel in _columns(self._panels, self._total.shape[1]):
                self._total[:, columns] += panel
            self._panels.fill(0)
        self._lines = 0


class ShiftedCrossProduct:
    """Adds the cross products of shifted tiles to the lower triangle of a Fortran-ordered total."""

    def __init__(self, total: Array) -> None:
        self._total, self._edge = total, np.zeros(len(total))

    def add(self, tile: Shifted) -> None:
        sparse_kernels.add_pairs(*tile.lines.arrays, self._total.T)
        self._edge += tile.shift @ tile.shift / 2 - tile.lines.scaled(tile.shift).column_sums()

    def finish(self) -> None:
        sparse_kernels.fold_to_upper(self._total.T)
        self._total += self._edge
        self._total += self._edge[:, None]


def _fullest(tile: Sparse, most: int) -> Array:
    """Flags the columns for BLAS, in a number that fills whole cache lines. Those with a large mean come first."""
    counts, lane = np.bincount(tile.indices, minlength=tile.width), CACHE_LINE // 8
    squares = tile.with_data(np.square(tile.data, dtype=np.float64)).column_sums()
    steady = tile.column_sums() ** 2 > 0.99 * len(tile) * squares
    number = min(int((counts > _FULL_FOR_BLAS * len(tile)).sum()), most)
    return np.isin(np.arange(tile.width), np.lexsort((-counts, ~steady))[: -(-number // lane) * lane])


def sparse_cross_product(tiles: Iterable[tuple[Sparse, Array]], size: int, most_full: int) -> tuple[Array, Array]:
    """The cross product of weighted rows less an origin, as a Fortran-ordered lower triangle, and that origin.

    The columns that are fullest in the first tile go through BLAS, less their mean there. The others
    are mostly zero, so their squares cannot dwarf their variance.
    """
    total, origin, splitter = np.zeros((size, size), order="F"), np.zeros(size), None
    for tile, weights in tiles:
        if splitter is None:
            splitter = Splitter(_fullest(tile, most_full))
            full = splitter.full.chosen
            origin[full] = tile.column_sums()[full] / len(tile)
            corner, sides = np.zeros((len(full),) * 2, order="F"), TransposedSum(size, len(full), np.float64)
        (light, pieces), roots = splitter(tile), np.sqrt(weights)
        sparse_kernels.add_pairs(*(light.scaled(roots) if len(roots) else light).arrays, total.T)
        for dense, rest in pieces if len(full) else ():
            dense -= origin[full]
            if len(roots):
                own, roots = np.split(roots, [len(dense)])
                dense, rest = dense * own[:, None], rest.scaled(own)
            lapack.cross_product(dense, corner, add=True)
            sides.add(rest, dense)
    if splitter is not None:
        columns = sides.total()
        columns[full] = corner
        total[:, full] = columns
        sparse_kernels.fold_to_upper(total.T)
    return total, origin
