"""What a solver is asked, and what it answers."""

from typing import Any, NamedTuple, Protocol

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
    """Leading squared singular values, largest first, with the singular vectors of the shorter side as columns."""

    squares: Array
    vectors: Array
    diagonal: Array  # Of the cross product: each entry's own sum of squares.


class Solver(Protocol):
    """``size`` is always the length of the matrix's shorter side."""

    name: str
    summary: Any  # The class of `summaries` that the first pass folds.
    tile_copies: int  # How often the summary copies a tile to take it in.
    largest_size: int  # Past this, LAPACK's 32-bit indices overflow.

    def decompose(self, factor: Any, wanted: Wanted) -> Spectrum:
        """Decompose the summary, which may be destroyed."""

    def uncertainty(self, spectrum: Spectrum, total: float, precision: str, tiles: int) -> Array:
        """The likely absolute error of each square, given their true ``total`` and how the summary was made."""

    def workspace(self, size: int, count: int) -> int:
        """Most bytes that ``decompose`` holds, the summary included."""


class Method(NamedTuple):
    """A solver, and the precision in which tiles are multiplied."""

    solver: Solver
    precision: str

    def __str__(self) -> str:
        return f"{self.solver.name} in {self.precision}"
