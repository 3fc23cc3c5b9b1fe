"""Fit with the fastest method, and again with the next for as long as the error is over the tolerance."""

from functools import partial

import numpy as np

from bigpca.errors import BigPCAError, BudgetError
from bigpca.passes.attempt import Attempt, InaccurateError, ScoreStore, Solution
from bigpca.passes.decomposition import decompose
from bigpca.passes.moments import summarise_rows
from bigpca.passes.reader import Reader
from bigpca.planning import Plan, Planner
from bigpca.solvers import GRAM_64, KRYLOV_64, TSQR_64, Method
from bigpca.solvers.krylov import SlowError


def solve(reader: Reader, planner: Planner, store: ScoreStore | None) -> Solution:
    plan, start = planner.first(planner.methods()), None
    reader.follow(plan.route)
    if (methods := _promising(reader, planner, plan))[0] is not plan.method:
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


def _promising(reader: Reader, planner: Planner, plan: Plan) -> list[Method]:
    """The methods left, less those that fail on the first tile, where that is a fair sample and cheap to read."""
    methods, route, (n, p) = [plan.method, *planner.after(plan.method)], plan.route, plan.shape
    store = planner.matrix.store
    cheap = route.copy or route.sweep.slab_size or (not store.dask_arrays and route.sweep.grid.n_boxes >= 20)
    if (
        len(methods) == 1
        or plan.iteration
        or store.continuous
        or not cheap
        or not 4 * p <= route.tiler.length <= n / 50
    ):
        return methods
    moments, factor = reader.sample(partial(summarise_rows, GRAM_64.solver.summary, p), np.float64)
    if moments.n < 4 * p:
        return methods
    try:
        sample = decompose(moments, factor, GRAM_64.solver, planner.matrix, planner.options)
    except (BigPCAError, OverflowError):  # The whole matrix may be fine; if not, the full pass gives the right counts.
        return methods
    tol = planner.options.tol
    return [
        m for m in methods if m is methods[-1] or not sample.accuracy(m, plan.n_tiles).hopeless(tol, sample.features)
    ]
