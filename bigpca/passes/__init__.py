"""The passes over the data, and the loop that repeats them with a more accurate method until the contract is kept."""

from bigpca.passes.features import Features, Scaling, check_gaps
from bigpca.passes.opening import open_data, open_matrix
from bigpca.passes.reader import Reader
from bigpca.passes.solve import Solution, solve

__all__ = ["Features", "Reader", "Scaling", "Solution", "check_gaps", "open_data", "open_matrix", "solve"]
