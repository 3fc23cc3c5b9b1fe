"""Square factors of a matrix's cross product."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array, kernels, lapack
from bigpca.blocks.products import Shifted, ShiftedCrossProduct, sparse_cross_product
from bigpca.blocks.sparse import Sparse
from bigpca.summaries.moments import Moments, Tally


class CrossProduct(NamedTuple):
    """``rows.T @ rows`` in float64, as a lower triangle in Fortran order."""

    matrix: Array

    @classmethod
    def of(cls, tiles: Iterable[Array | Shifted], size: int) -> Self:
        total, part, shifted = np.zeros((size, size), order="F"), None, None
        for tile in tiles:
            if isinstance(tile, Shifted):
                (shifted := shifted or ShiftedCrossProduct(total)).add(tile)
            elif tile.dtype == np.float64:
                lapack.cross_product(tile, total, add=True)
            else:
                # Summing in float64 tile by tile keeps float32 rounding from growing with the rows.
                part = np.empty((size, size), tile.dtype, order="F") if part is None else part
                lapack.cross_product(tile, part, add=False)
                kernels.add_upper(total.T, part.T)
        if shifted:
            shifted.finish()
        return cls(total)

    @classmethod
    def about_means(cls, tiles: Iterable[tuple[Sparse, Array]], size: int, most_full: int, tally: Tally) -> Self:
        """Of sparse rows, each with any weights, less their means, which ``tally`` knows once they have passed."""
        total, origin = sparse_cross_product(tiles, size, most_full)
        moments = tally.moments()
        lapack.cross_product(((moments.origin - origin) + moments.offset)[None], total, add=True, factor=-moments.n)
        return cls(total)

    def add_row(self, row: Array) -> None:
        lapack.cross_product(row[None], self.matrix, add=True)

    def merge(self, other: Self) -> Self:
        return type(self)(self.matrix + other.matrix)

    def weighted(self, weights: Array) -> Self:
        """Multiply the columns by weights and drop those of weight zero, using up this summary."""
        kept, matrix = np.flatnonzero(weights), self.matrix
        if len(kept) < len(weights):
            # In place: each column moves to an earlier part of the same memory.
            smaller = matrix.ravel("F")[: len(kept) ** 2].reshape((len(kept),) * 2, order="F")
            for new, old in enumerate(kept):
                smaller[:, new] = matrix[kept, old]
            matrix = smaller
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
