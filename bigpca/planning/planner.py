"""Choose the methods of a PCA, and plan each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bigpca.engine import Resources
from bigpca.errors import BigPCAError, BudgetError, counted
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.planning import cost
from bigpca.planning.demand import MB, Demand, Scores, iterating, of_moments, of_pca, of_projection
from bigpca.planning.plan import Plan
from bigpca.planning.route import Route
from bigpca.planning.search import affordable, best_route, find_route
from bigpca.solvers import KRYLOV_32, METHODS, Iteration, Method

_WORTH_FLOAT32 = 2e9  # Multiplications; fewer take some tens of milliseconds in float64.
# A factor gives the components to rounding, and in a known time, so iterating must promise a clear gain.
_CLEAR_RATIO, _CLEAR_SECONDS = 1.1, 0.01
_QUICK_ANYWAY = 0.03
_SHORT_VECTOR = 60_000  # Longer ones leave the cache, and take longer to keep orthogonal.
FIRST_GUESS = 16  # At the components for a share of the variance.


class _Layout(NamedTuple):
    """What fits the budget for one method."""

    scores: Scores
    passes: int
    route: Route
    seconds: float
    iteration: Iteration | None = None


@dataclass(frozen=True)
class Planner:
    """Makes the plans of one call: one for each method that may be needed."""

    matrix: Matrix
    options: Options
    resources: Resources

    def __post_init__(self) -> None:
        n, p = self.matrix.shape
        if n <= max(self.options.ddof, self.options.center):
            raise BigPCAError(
                f"There are too few samples: {counted(n, 'observation')} cannot give a variance with "
                f"ddof={self.options.ddof}. Give more, or check transpose= and observation_dim=."
            )
        if (self.options.count or 0) > min(n, p):
            raise BigPCAError(
                f"n_components={self.options.count} is too many: {counted(n, 'observation')} by "
                f"{counted(p, 'feature')} have at most {min(n, p)} components. Ask for {min(n, p)} or fewer."
            )

    def methods(self) -> list[Method]:
        """The methods that the options allow, in the order in which to try them."""
        return self._methods

    def after(self, method: Method) -> list[Method]:
        """The methods to try if this one is not accurate enough."""
        return self._methods[self._methods.index(method) + 1 :]

    def first(self, methods: list[Method]) -> Plan:
        """The plan of the first of these methods that fits the budget."""
        return next(affordable(methods, self.plan))

    def plan(self, method: Method, count: int | None = None) -> Plan:
        """Plan one method. For a share of the variance, ``count`` is given once it is known."""
        scores, passes, route, seconds, iteration = self._layout(method, count)
        if iteration and self.options.solver == "auto" and self._factoring_seconds is not None:
            break_even = int(self._factoring_seconds / seconds * iteration.passes)
            iteration = iteration._replace(break_even=break_even, patience=max(iteration.passes + 4, break_even))
        return Plan(
            shape=self.matrix.shape,
            reason=self._reason(method, iteration),
            reads=1 if route.copy else passes,
            usage=route.usage,
            memory=self.resources.memory,
            scores=scores,
            method=method,
            route=route,
            matrix_bytes=self.matrix.store.nbytes,
            workers=self.resources.workers,
            iteration=iteration,
        )

    @cached_property
    def _methods(self) -> list[Method]:
        if self.options.solver != "auto":
            return [method for method in self._useful if method.solver.name == self.options.solver]
        factoring = [method for method in self._useful if not method.iterates]
        if not self._prefers_iterating():
            return factoring
        possible = [method for method in factoring if min(self.matrix.shape) <= method.solver.largest_size]
        return [method for method in self._useful if method.iterates] + possible

    @cached_property
    def _useful(self) -> list[Method]:
        """All the methods, less those in float32 where that cannot meet the tolerance or gains nothing."""
        large = worth_float32(self.matrix, self.options.tol)
        return [m for m in METHODS if m.precision == "float64" or (large and self._float32_serves(m))]

    def _float32_serves(self, method: Method) -> bool:
        matrix, options, short = self.matrix, self.options, min(self.matrix.shape)
        if method.iterates:
            return bool(self._sides(method))
        if matrix.sparsity:
            return False
        if np.can_cast(matrix.store.dtype, np.float32):
            # It is checked by a second pass, which must be due anyway or be cheap beside the products.
            return options.scores or not matrix.tall or short >= 500
        # Wider values are rounded only once they are centred, and the scores then give the variances in float64.
        few = not options.share and short >= max(64, 4 * self._count(method))
        return few and matrix.tall and options.scores and options.solver == "auto"

    @cached_property
    def _factoring_seconds(self) -> float | None:
        """None where no factor fits."""
        try:
            return next(affordable([m for m in self._useful if m.solver.name == "gram"], self._layout)).seconds
        except BigPCAError:
            return None

    def _prefers_iterating(self) -> bool:
        short, factoring = min(self.matrix.shape), self._factoring_seconds
        if self.options.share:  # The number of components is unknown, and may be most of them.
            return factoring is None and short > 8 * FIRST_GUESS
        if 8 * self._count(KRYLOV_32) > short or short < 256:
            return False
        # Factoring a wide matrix that steps have made dense would take a dense copy of it.
        store = self.matrix.store
        if factoring is None or not (store.keepable or self.matrix.tall or store.nbytes < 64 * MB):
            return True
        if factoring <= _QUICK_ANYWAY:
            return False
        try:
            seconds = next(affordable([method for method in self._useful if method.iterates], self._layout)).seconds
        except BudgetError:
            return False
        return _CLEAR_RATIO * seconds + _CLEAR_SECONDS < factoring

    def _count(self, method: Method) -> int:
        options, short = self.options, min(self.matrix.shape)
        if options.share:
            return min(short, FIRST_GUESS) if method.iterates else 1
        return options.count or min(short, options.at_most or short)

    def _sides(self, method: Method) -> list[bool]:
        """Whether tiles are whole observations: the best answer, and then any other that might fit.

        They span the shorter side, unless an iteration can afford the other and so avoid turning the data.
        """
        matrix = self.matrix
        if not method.iterates:
            return [matrix.tall]
        stored = not (matrix.sparsity and matrix.sparsity.major)
        affords = stored != matrix.tall and matrix.shape[stored] <= max(2 * min(matrix.shape), _SHORT_VECTOR)
        affords = affords and bool(matrix.sparsity or matrix.store.continuous)
        sides = [stored, matrix.tall] if affords else [matrix.tall]
        if method is not KRYLOV_32 or np.can_cast(matrix.store.dtype, np.float32):
            return sides
        # The scores of rows come from a pass of their own, which can be in float64.
        return [True] if sides[0] else []

    def _layout(self, method: Method, count: int | None = None) -> _Layout:
        matrix, options, short = self.matrix, self.options, min(self.matrix.shape)
        if short > method.solver.largest_size:
            raise BigPCAError(
                f"Both sides of this {matrix.shape[0]:,} x {matrix.shape[1]:,} matrix are longer than the "
                f"{method.solver.largest_size:,} that {method.solver.name} can decompose, under any memory budget. "
                'Ask for fewer components with solver="auto", or take a subset with features= or observations=.'
            )
        count, saved = count or self._count(method), options.out is not None
        searched = short if options.share and not method.iterates else count

        def planned(choice: tuple[bool, Scores]) -> _Layout:
            by_rows, scores = choice
            needs = of_pca(matrix, self.resources, method, by_rows, count, searched, scores, saved)
            if options.weights is not None:  # A sparse line is centred implicitly only on an unweighted mean.
                needs = needs._replace(
                    form=needs.form if by_rows else "dense", throughout=needs.throughout + 24 * matrix.shape[0]
                )
            if method.iterates:
                return self._iterating(method, needs, scores, count)
            route = find_route(matrix, needs, self.resources)
            return _Layout(
                scores, needs.passes, route, cost.gram_seconds(matrix, self.resources, method.precision, route)
            )

        choices = [(side, place) for side in self._sides(method) for place in _places(options.scores, saved, side)]
        return next(affordable(choices, planned))

    def _iterating(self, method: Method, needs: Demand, scores: Scores, count: int) -> _Layout:
        """A larger basis restarts less often, but may not crowd out the data."""
        widest, size = -(-(count + 8) // 16) * 16, self.matrix.shape[needs.by_rows]
        roomy = min(max(6 * widest, 384), self.resources.memory // 6 // (8 * size))

        def planned(capacity: int) -> _Layout:
            demand = iterating(needs, self.matrix, Iteration(widest, widest, capacity, passes=8))
            route = find_route(self.matrix, demand, self.resources)
            block, passes, seconds = cost.krylov_block(
                self.matrix, self.resources, method.precision, route, count, widest
            )
            return _Layout(scores, passes + 2, route, seconds, Iteration(block, widest, capacity, passes))

        return next(affordable(dict.fromkeys([max(roomy, 3 * widest), 3 * widest]), planned))

    def _reason(self, method: Method, iteration: Iteration | None) -> str:
        short, side = min(self.matrix.shape), "features" if self.matrix.tall else "observations"
        factor = "triangular factor" if method.solver.name == "tsqr" else "cross product"
        what, why = f"the {short:,} x {short:,} {factor} of the {side}", "the fastest exact way"
        if iteration:
            why = f"because {what} would {'not fit' if iteration.patience is None else 'take longer'}"
            what = f"about {iteration.passes} passes with {iteration.block} vectors"
        text = f"{what}, {why if self.options.solver == 'auto' else 'as asked'}"
        later = [other for other in self.after(method) if not (iteration and other.solver.name == "gram")]
        return (
            f"{text}; if its error is over {self.options.tol:g}, {', then '.join(map(str, later))}" if later else text
        )


def worth_float32(matrix: Matrix, tol: float) -> bool:
    long, short = max(matrix.shape), min(matrix.shape)
    return tol >= 5e-7 and long * short * max(short, 100) >= _WORTH_FLOAT32


def plan_projection(
    matrix: Matrix,
    resources: Resources,
    precision: str,
    count: int,
    saved: bool,
    lazy: bool = False,
    adapt: Callable[[Demand], Demand] = lambda demand: demand,
) -> tuple[Scores, Route]:
    """Where the scores of a projection go, and how the data is read."""

    def planned(scores: Scores) -> tuple[Scores, Route]:
        demand = adapt(of_projection(matrix, resources, precision, count, scores))
        return scores, find_route(matrix, demand._replace(most_kept=0) if lazy else demand, resources)

    return next(affordable(_places(True, saved, may_be_lazy=True)[lazy:], planned))


def plan_moments(matrix: Matrix, resources: Resources) -> Route:
    return best_route(matrix, of_moments(matrix), resources)


def _places(wanted: bool, saved: bool, may_be_lazy: bool) -> list[Scores]:
    if not wanted:
        return ["none"]
    return ["store"] if saved else ["memory", "lazy"] if may_be_lazy else ["memory"]
