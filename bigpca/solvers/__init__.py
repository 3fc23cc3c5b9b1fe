"""Ways to turn the summary of a matrix into its leading singular values and vectors."""

from bigpca.solvers.base import Method, Solver, Spectrum, Wanted
from bigpca.solvers.gram import Gram
from bigpca.solvers.tsqr import TSQR

GRAM_32, GRAM_64, TSQR_64 = Method(Gram(), "float32"), Method(Gram(), "float64"), Method(TSQR(), "float64")

# From the fastest to the most accurate.
METHODS = (GRAM_32, GRAM_64, TSQR_64)

__all__ = ["GRAM_32", "GRAM_64", "METHODS", "TSQR_64", "Method", "Solver", "Spectrum", "Wanted"]
