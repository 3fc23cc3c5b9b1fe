"""The passes over the data, and the loop that repeats them with a more accurate method until the contract is kept."""

from bigpca.passes.attempt import Solution
from bigpca.passes.features import Features, Scaling, check_gaps
from bigpca.passes.moments import moments_of
from bigpca.passes.opening import open_matrix
from bigpca.passes.preparing import Prepared, prepare, steps_of
from bigpca.passes.reader import Reader
from bigpca.passes.session import Session
from bigpca.passes.solve import solve

__all__ = [
    "Features",
    "Prepared",
    "Reader",
    "Scaling",
    "Session",
    "Solution",
    "check_gaps",
    "moments_of",
    "open_matrix",
    "prepare",
    "solve",
    "steps_of",
]
