"""The passes over the data, and the loop that repeats them with a more accurate method until the contract is kept."""

from bigpca.passes.features import Features, Scaling, check_gaps
from bigpca.passes.moments import moments_of
from bigpca.passes.opening import Session
from bigpca.passes.preparing import Prepared, prepare, steps_of
from bigpca.passes.reader import Reader
from bigpca.passes.solve import Solution, solve

__all__ = [
    "Features",
    "Prepared",
    "Reader",
    "Scaling",
    "Session",
    "Solution",
    "check_gaps",
    "moments_of",
    "prepare",
    "solve",
    "steps_of",
]
