"""The accuracy contract: how wrong each variance may be, and whether that is good enough."""

from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.passes.features import Features
from bigpca.solvers import Method, Spectrum

_MIXING = 100  # Errors between components may be so many times those along them, in all.


class Accuracy(NamedTuple):
    """Squared singular values with their absolute uncertainty. Those from ``rank`` on are null."""

    squares: Array
    uncertainty: Array
    rank: int
    single: bool  # Tiles were multiplied in float32.
    iterated: bool

    @classmethod
    def predicted(cls, spectrum: Spectrum, method: Method, features: Features, n_tiles: int, rank: int) -> Self:
        """``rank`` is the most that the shape allows: centring leaves one dimension fewer than observations."""
        possible = np.arange(len(spectrum.squares)) < rank
        uncertainty = method.solver.uncertainty(spectrum, features.total, method.precision, n_tiles)
        return cls(
            spectrum.squares * possible, uncertainty * possible, rank, method.precision == "float32", method.iterates
        )

    @property
    def relative(self) -> Array:
        """Each error relative to its variance or, if that is null, to the first. It is 1 where no digit is sure."""
        size = np.where(np.arange(len(self.squares)) < self.rank, self.squares, self.squares[0])
        return np.divide(self.uncertainty, size, out=np.ones(len(size)), where=size > self.uncertainty)

    def meets(self, tol: float) -> bool:
        return bool(self.relative.max() <= tol)

    def hopeless(self, tol: float, features: Features) -> bool:
        """Whether some variance misses ``tol`` and a second pass could not excuse it as null."""
        visible = self.single | (self.squares - self.uncertainty > features.noise.max())
        return bool(((self.relative > tol) & visible).any())

    def checked(self, measured: Array, components: Array, features: Features, tol: float, precision: str) -> Self:
        """Take in the squares that a second pass measured along these components, which need not be unit vectors.

        Errors in the vectors change such a measure only in the second order, so its distance
        from the first pass is the true error of float32.
        """
        if not self.single:
            return self._with_nulls(measured, components, features, tol)
        possible = np.arange(len(measured)) < self.rank
        distance = np.where(possible, np.nan_to_num(np.abs(measured - self.squares), nan=np.inf), 0)
        if precision == "float32" or not np.isfinite(measured).all():
            return self._replace(uncertainty=self.uncertainty + 2 * distance)
        # The measure is the better value. An iteration's residuals have given its error already.
        squares = np.minimum.accumulate(measured) * possible
        error = self.uncertainty if self.iterated else _in_second_order(self.uncertainty + 2 * distance, squares)
        return self._replace(squares=squares, uncertainty=error + (measured - squares) * possible)

    def _with_nulls(self, measured: Array, components: Array, features: Features, tol: float) -> Self:
        """A second pass sees far smaller values than a cross product does, so it can tell those that are only noise."""
        rank = possible = min(self.rank, len(self.squares))
        relative = self.relative
        while rank > 1 and relative[rank - 1] > tol:
            shares = components[:, rank - 1] ** 2
            if shares.any() and measured[rank - 1] > shares @ features.noise / shares.sum():
                break
            rank -= 1
        squares = self.squares.copy()
        squares[rank:possible] = np.minimum(np.sort(measured[rank:possible])[::-1], squares[rank - 1])
        return self._replace(squares=squares, rank=rank)


def _in_second_order(errors: Array, squares: Array) -> Array:
    """Those of measures along vectors from a factor with such errors. The gap below the last is unknown."""
    gaps = np.concatenate([[np.inf], -np.diff(squares), [0]])
    nearest = np.maximum(np.minimum(gaps[:-1], gaps[1:]), np.finfo(float).tiny)
    mixing = np.minimum(nearest, _MIXING * errors.max()) / nearest
    return errors * np.maximum(mixing, 1e-6)
