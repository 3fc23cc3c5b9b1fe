"""Ways to find the leading singular values and vectors of a matrix: from a summary of it, or by iteration."""

from bigpca.errors import BigPCAError, listing
from bigpca.solvers.base import Method, Solver, Spectrum, Wanted
from bigpca.solvers.gram import Gram
from bigpca.solvers.krylov import Iteration, Krylov
from bigpca.solvers.tsqr import TSQR

KRYLOV_32, KRYLOV_64 = Method(Krylov(), "float32"), Method(Krylov(), "float64")
GRAM_32, GRAM_64, TSQR_64 = Method(Gram(), "float32"), Method(Gram(), "float64"), Method(TSQR(), "float64")

# In the order in which they are tried.
METHODS = (KRYLOV_32, KRYLOV_64, GRAM_32, GRAM_64, TSQR_64)

__all__ = [
    "GRAM_32",
    "GRAM_64",
    "KRYLOV_32",
    "KRYLOV_64",
    "METHODS",
    "TSQR_64",
    "Iteration",
    "Method",
    "Solver",
    "Spectrum",
    "Wanted",
    "check_solver",
]


def check_solver(name: object) -> None:
    if name not in (known := ["auto", *sorted({method.solver.name for method in METHODS})]):
        raise BigPCAError(f"solver={name!r} is not valid. Give one of {listing(known)}.")
