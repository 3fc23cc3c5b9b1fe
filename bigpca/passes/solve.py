"""Fit with the fastest method, and again with the next for as long as the error is over the tolerance."""

from bigpca.errors import BudgetError
from bigpca.passes.attempt import Attempt, InaccurateError, ScoreStore, Solution
from bigpca.passes.reader import Reader
from bigpca.passes.trials import promising
from bigpca.planning import Planner
from bigpca.solvers import KRYLOV_64, TSQR_64
from bigpca.solvers.krylov import SlowError


def solve(reader: Reader, planner: Planner, store: ScoreStore | None) -> Solution:
    plan, start = planner.first(planner.methods()), None
    reader.follow(plan.route)
    if (methods := promising(reader, planner, plan))[0] is not plan.method:
        plan = planner.first(methods)
    while True:
        better = planner.after(plan.method)
        try:
            return Attempt(reader, planner, plan, last=not better).run(store, start)
        except SlowError:
            better = [method for method in better if not method.iterates]
        except InaccurateError as error:
            start = error.vectors
            if plan.method is KRYLOV_64 and TSQR_64 in better:  # A cross product would be no more accurate.
                better = [TSQR_64]
        except OverflowError:
            if not better:
                raise
        try:
            plan = planner.first(better)
        except BudgetError as error:
            reason = f"To get its smallest variances within tol={planner.options.tol:g}, the data needs {better[0]}."
            raise BudgetError(f"{reason} {error}", error.needed) from error
