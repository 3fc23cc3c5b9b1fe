"""The accuracy contract: how wrong each variance may be, and whether that is good enough."""

from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.passes.features import Features
from bigpca.solvers import Method, Spectrum


class Accuracy(NamedTuple):
    """Squared singular values with their absolute uncertainty. Those from ``rank`` on are zero for certain."""

    squares: Array
    uncertainty: Array
    rank: int
    single: bool  # Tiles were multiplied in float32.

    @classmethod
    def predicted(cls, spectrum: Spectrum, method: Method, features: Features, n_tiles: int, rank: int) -> Self:
        uncertainty = method.solver.uncertainty(spectrum, features.total, method.precision, n_tiles)
        return cls(spectrum.squares, uncertainty, rank, method.precision == "float32")

    @property
    def null(self) -> Array:
        return np.arange(len(self.squares)) >= self.rank

    @property
    def relative(self) -> Array:
        """The relative error of each variance: 0 for a null one, and 1 where no digit is sure."""
        sure = self.squares > self.uncertainty
        return np.where(self.null, 0, np.divide(self.uncertainty, self.squares, out=np.ones(len(sure)), where=sure))

    def meets(self, tol: float) -> bool:
        return bool(self.relative.max() <= tol)

    def hopeless(self, tol: float, features: Features) -> bool:
        """Whether some variance misses ``tol`` and a second pass could not excuse it as null."""
        visible = self.single | (self.squares - self.uncertainty > features.noise.max())
        return bool(((self.relative > tol) & visible).any())

    def checked(self, measured: Array, components: Array, features: Features, tol: float) -> Self:
        """Take in the squares that a second pass measured along these components, which need not be unit vectors.

        Errors in the vectors change such a measure only in the second order, so its distance from
        the first pass is the true error of float32. It also sees far smaller values than a cross product
        does, and so tells the last components that are zero to the precision of the input.
        """
        if self.single:
            distance = np.nan_to_num(np.abs(measured - self.squares), nan=np.inf)
            return self._replace(uncertainty=self.uncertainty + 2 * distance)
        rank, relative = min(self.rank, len(self.squares)), self.relative
        while rank > 1 and relative[rank - 1] > tol:
            shares = components[:, rank - 1] ** 2
            if shares.any() and measured[rank - 1] > shares @ features.noise / shares.sum():
                break
            rank -= 1
        return self._replace(rank=rank)
