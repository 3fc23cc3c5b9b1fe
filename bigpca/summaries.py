"""Small values that stand for many rows, and merge in any grouping (equal up to rounding)."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array, kernels, lapack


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

    n: int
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

    def absorb(self, tile: Array, first_row: int) -> Self:
        """Take in more rows, and shift them in place so that ``tile.T @ tile`` is what they add to the scatter.

        The first tile is centred on its own means. Later ones stop short of theirs by just the amount
        that accounts for the distance between those and the means so far.
        """
        sums, gaps = kernels.column_sums(tile, self.origin), self.gaps
        if not np.isfinite(sums).all():
            gaps = gaps.merge(Gaps(*kernels.zero_gaps(tile, first_row)))
            sums = kernels.column_sums(tile, self.origin)
        n, offset = self.n + len(tile), sums / len(tile)
        distance = offset - self.offset
        m2 = self.m2 + kernels.center_columns(tile, self.origin, offset - distance * (self.n / n) ** 0.5)
        return type(self)(n, self.origin, self.offset + distance * (len(tile) / n), m2, gaps)

    def distance(self, other: Self) -> Array:
        """The other's means less these."""
        return (other.origin - self.origin) + (other.offset - self.offset)

    def bridge(self, other: Self) -> Array:
        """The one row whose outer product completes the scatter of both sets of rows."""
        return self.distance(other) * (self.n * other.n / (self.n + other.n)) ** 0.5

    def merge(self, other: Self) -> Self:
        n = self.n + other.n
        offset = self.offset + self.distance(other) * (other.n / n)
        m2 = self.m2 + other.m2 + self.bridge(other) ** 2
        return type(self)(n, self.origin, offset, m2, self.gaps.merge(other.gaps))


class CrossProduct(NamedTuple):
    """``rows.T @ rows`` in float64, as a lower triangle in Fortran order."""

    matrix: Array

    @classmethod
    def of(cls, tiles: Iterable[Array], size: int) -> Self:
        total, part = np.zeros((size, size), order="F"), None
        for tile in tiles:
            if tile.dtype == np.float64:
                lapack.cross_product(tile, total, add=True)
            else:
                # Summing in float64 tile by tile keeps float32 rounding from growing with the rows.
                part = np.empty((size, size), tile.dtype, order="F") if part is None else part
                lapack.cross_product(tile, part, add=False)
                kernels.add_upper(total.T, part.T)
        return cls(total)

    def add_row(self, row: Array) -> None:
        lapack.cross_product(row[None], self.matrix, add=True)

    def merge(self, other: Self) -> Self:
        return type(self)(self.matrix + other.matrix)

    def weighted(self, weights: Array) -> Self:
        """Multiply the columns by weights and drop those of weight zero, using up this summary."""
        kept, matrix = np.flatnonzero(weights), self.matrix
        if len(kept) < len(weights):
            matrix = matrix.T[np.ix_(kept, kept)].T
        matrix *= weights[kept]
        matrix *= weights[kept, None]
        return type(self)(matrix)


class Triangle(NamedTuple):
    """The R of the rows' QR factorisation, in Fortran order. It keeps the digits that a cross product squares away."""

    matrix: Array

    @classmethod
    def of(cls, tiles: Iterable[Array], size: int) -> Self:
        triangle = np.zeros((size, size), order="F")
        for tile in tiles:
            lapack.extend_triangle(triangle, np.asfortranarray(tile, np.float64))
        return cls(triangle)

    def add_row(self, row: Array) -> None:
        lapack.extend_triangle(self.matrix, row[None].copy())

    def merge(self, other: Self) -> Self:
        triangle = self.matrix.copy(order="F")
        lapack.extend_triangle(triangle, other.matrix.copy(order="F"), triangular=True)
        return type(self)(triangle)

    def weighted(self, weights: Array) -> Self:
        """Multiply the columns by weights and drop those of weight zero; the factor may stop being square."""
        kept = np.flatnonzero(weights)
        matrix = self.matrix.T[kept].T
        matrix *= weights[kept]
        return type(self)(matrix)


Factor = CrossProduct | Triangle


class Scatter(NamedTuple):
    """The moments of some rows, and a factor of the same rows centred on their means."""

    moments: Moments
    factor: Factor

    def merge(self, other: Self) -> Self:
        factor = self.factor.merge(other.factor)  # type: ignore[arg-type]
        factor.add_row(self.moments.bridge(other.moments))
        return type(self)(self.moments.merge(other.moments), factor)
