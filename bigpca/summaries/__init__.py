"""Small values that stand for many rows, and merge in any grouping (equal up to rounding)."""

from bigpca.summaries.factors import CrossProduct, Factor, Scatter, Triangle
from bigpca.summaries.moments import Gaps, Moments, Tally
from bigpca.summaries.plain import Largest, Several, Total

__all__ = ["CrossProduct", "Factor", "Gaps", "Largest", "Moments", "Scatter", "Several", "Tally", "Total", "Triangle"]
