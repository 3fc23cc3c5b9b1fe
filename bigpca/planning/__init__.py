"""Decide, from metadata alone, how a job will run within its memory budget."""

from bigpca.planning.plan import Plan, Planner
from bigpca.planning.route import Demand, Route, best_route, find_route

__all__ = ["Demand", "Plan", "Planner", "Route", "best_route", "find_route"]
