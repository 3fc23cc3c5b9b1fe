"""Decide, from metadata alone, how a job will run within its memory budget."""

from bigpca.planning.demand import score_dtype
from bigpca.planning.plan import Plan, Planner, plan_moments, plan_projection
from bigpca.planning.route import Route

__all__ = ["Plan", "Planner", "Route", "plan_moments", "plan_projection", "score_dtype"]
