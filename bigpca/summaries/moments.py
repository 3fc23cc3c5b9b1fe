"""Counts, means and squared deviations of columns."""

from typing import Any, NamedTuple, Self

import numpy as np

from bigpca.blocks import Array, kernels, sparse_kernels
from bigpca.blocks.kernels import UNWEIGHTED
from bigpca.blocks.sparse import Sparse


class Gaps(NamedTuple):
    """For each column, the number of NaNs and of infinities, and the first row that has either."""

    nans: Array
    infinities: Array
    first: Array

    @classmethod
    def none(cls, width: int) -> Self:
        return cls(np.zeros(width, np.int64), np.zeros(width, np.int64), np.full(width, kernels.NO_GAP))

    def merge(self, other: Self) -> Self:
        return type(self)(
            self.nans + other.nans, self.infinities + other.infinities, np.minimum(self.first, other.first)
        )


class Moments(NamedTuple):
    """Row count, column means and summed squared deviations of some rows, with gaps counted as zeros.

    A mean is held as one of the column's own values plus an offset. That keeps the distance between two
    means exact when they dwarf the spread, and makes ``m2`` exactly zero for a constant column.
    """

    n: Any  # The rows' count, or the sum of their weights.
    origin: Array
    offset: Array
    m2: Array
    gaps: Gaps

    @classmethod
    def before(cls, tile: Array) -> Self:
        """The moments of no rows, ready to absorb ``tile``."""
        width = tile.shape[1]
        origin = np.where(np.isfinite(tile[0]), tile[0], 0).astype(np.float64)
        return cls(0, origin, np.zeros(width), np.zeros(width), Gaps.none(width))

    @property
    def mean(self) -> Array:
        return self.origin + self.offset

    def absorb(self, tile: Array, first_row: int, weights: Array = UNWEIGHTED) -> Self:
        """Take in more rows, and shift them in place so that ``tile.T @ tile`` is what they add to the scatter.

        The first tile is centred on its own means. Later ones stop short of theirs by just the amount
        that accounts for the distance between those and the means so far.
        """
        sums, gaps = kernels.column_sums(tile, self.origin, weights), self.gaps
        if not np.isfinite(sums).all():
            gaps = gaps.merge(Gaps(*kernels.zero_gaps(tile, first_row)))
            sums = kernels.column_sums(tile, self.origin, weights)
        rows = weights.sum() if len(weights) else len(tile)
        n, offset = self.n + rows, sums / rows
        distance = offset - self.offset
        m2 = self.m2 + kernels.center_columns(tile, self.origin, offset - distance * (self.n / n) ** 0.5, weights)
        return type(self)(n, self.origin, self.offset + distance * (rows / n), m2, gaps)

    def distance(self, other: Self) -> Array:
        """The other's means less these."""
        return (other.origin - self.origin) + (other.offset - self.offset)

    def bridge(self, other: Self) -> Array:
        """The one row whose outer product completes the scatter of both sets of rows."""
        return self.distance(other) * (self.n * other.n / (self.n + other.n)) ** 0.5

    def merge(self, other: Self) -> Self:
        if not self.n or not other.n:
            return self if self.n else other
        n = self.n + other.n
        offset = self.offset + self.distance(other) * (other.n / n)
        m2 = self.m2 + other.m2 + self.bridge(other) ** 2
        return type(self)(n, self.origin, offset, m2, self.gaps.merge(other.gaps))


class Tally:
    """Takes the moments of dense or sparse tiles of rows, separately for each group of rows."""

    def __init__(self, width: int, groups: int = 1) -> None:
        self._shape, self._gaps = (groups, width), Gaps.none(width)
        self._dense: list[Moments | None] = [None] * groups
        self._rows, self._stored = np.zeros(groups), np.empty(0)

    def absorb(self, tile: Any, first_row: int, groups: Array | None = None, weights: Array = UNWEIGHTED) -> Any:
        """Returns the tile without its gaps. Without groups, a dense one is shifted as by `Moments.absorb`."""
        if isinstance(tile, Sparse):
            return self._absorb_sparse(
                tile, first_row, np.zeros(len(tile), np.int64) if groups is None else groups, weights
            )
        for group in [0] if groups is None else np.unique(groups):
            rows = tile if groups is None else tile[groups == group]
            own = weights if groups is None or not len(weights) else weights[groups == group]
            self._dense[group] = (self._dense[group] or Moments.before(rows)).absorb(rows, first_row, own)
        return tile

    def moments(self, group: int = 0) -> Moments:
        if (dense := self._dense[group]) is not None:
            return dense
        n = float(self._rows[group])
        n = int(n) if n.is_integer() else n
        count, origin, mean, m2 = self._stored[group].T if n else np.zeros((4, self._shape[1]))
        unstored = (n - count) / (n or 1)
        m2 = m2 + (origin + mean) ** 2 * (count * unstored)
        return Moments(
            n, origin * (unstored == 0), np.where(unstored, (origin + mean) * count / (n or 1), mean), m2, self._gaps
        )

    def _absorb_sparse(self, tile: Sparse, first_row: int, groups: Array, weights: Array) -> Sparse:
        if not self._stored.size:
            self._stored = np.zeros((*self._shape, 4))
        if not (finite := np.isfinite(tile.data)).all():
            columns, first = tile.indices[~finite], np.full(tile.width, kernels.NO_GAP)
            np.minimum.at(first, columns, first_row + tile.line_of_entries()[~finite].astype(np.int64))
            nans, gaps = (np.bincount(at, minlength=tile.width) for at in (tile.indices[np.isnan(tile.data)], columns))
            self._gaps = self._gaps.merge(Gaps(nans, gaps - nans, first))
            tile = tile.with_data(np.where(finite, tile.data, 0))
        sparse_kernels.absorb(*tile.arrays, groups, weights, self._stored, self._rows)
        return tile
