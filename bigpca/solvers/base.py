"""What a solver is asked, and what it answers."""

from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from bigpca.blocks import Array

EPSILON = float(np.finfo(np.float64).eps)


class Wanted(NamedTuple):
    """Up to ``most`` components; fewer if their squared singular values already sum to ``enough``."""

    most: int
    enough: float | None = None

    def among(self, squares: Array) -> int:
        if self.enough is None:
            return self.most
        # 0.7 + 0.2 rounds to just under 0.9.
        return min(self.most, int(np.searchsorted(np.cumsum(squares), self.enough * (1 - 1e-12))) + 1)


class Spectrum(NamedTuple):
    """Leading squared singular values, largest first, with the singular vectors of one side as columns."""

    squares: Array
    vectors: Array
    diagonal: Array = np.empty(0)  # Of the cross product: each entry's own sum of squares.
    errors: Array | None = None  # Of the squares, where an iteration has estimated them.
    residuals: tuple[Array, Array] | None = None  # Of its vectors: rows, and their weights in each.

    def leading(self, count: int) -> Self:
        errors = None if self.errors is None else self.errors[:count]
        residuals = self.residuals and (self.residuals[0], self.residuals[1][:, :count])
        return type(self)(self.squares[:count], self.vectors[:, :count], self.diagonal, errors, residuals)


class Solver(Protocol):
    """One with a summary also has ``decompose(factor, wanted)``. ``size`` is the length of the side that tiles span."""

    name: str
    summary: Any  # The class of `summaries` that the first pass folds; None for a solver that iterates.
    tile_copies: int  # How often the summary copies a tile to take it in.
    largest_size: int  # Past this, LAPACK's 32-bit indices overflow.

    def uncertainty(self, spectrum: Spectrum, total: float, precision: str, tiles: int) -> Array:
        """The likely absolute error of each square, given their true ``total`` and how the summary was made."""

    def workspace(self, size: int, count: int) -> int:
        """Most bytes that finding the spectrum holds once the data is read, the summary included."""


class Method(NamedTuple):
    """A solver, and the precision in which tiles are multiplied."""

    solver: Solver
    precision: str

    @property
    def iterates(self) -> bool:
        return self.solver.summary is None

    def __str__(self) -> str:
        return f"{self.solver.name} in {self.precision}"
