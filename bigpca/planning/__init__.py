"""Decide, from metadata alone, how a job will run within its memory budget."""

from bigpca.planning.demand import of_reading, of_step, score_dtype
from bigpca.planning.plan import Plan
from bigpca.planning.planner import Planner, plan_moments, plan_projection
from bigpca.planning.route import Route
from bigpca.planning.search import find_route

__all__ = [
    "Plan",
    "Planner",
    "Route",
    "find_route",
    "of_reading",
    "of_step",
    "plan_moments",
    "plan_projection",
    "score_dtype",
]
