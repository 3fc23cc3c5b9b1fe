"""The plan of a PCA: which method, what it holds in memory, and where the scores go."""

from dataclasses import dataclass, field

import numpy as np

from bigpca.engine import Resources
from bigpca.errors import BigPCAError, counted, size_text
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.planning.demand import Scores, of_moments, of_pca, of_projection
from bigpca.planning.route import Route
from bigpca.planning.search import affordable, best_route, find_route
from bigpca.solvers import GRAM_32, METHODS, Method
from bigpca.stores import Kept, Scratch

_WORTH_FLOAT32 = 2e9  # Multiplications; fewer take some tens of milliseconds in float64.
_SCORES = {
    "memory": "computed into memory",
    "store": "written to the output as they are computed",
    "lazy": "left lazy, because they do not fit the budget; give out= to store them",
    "none": "not computed",
}


@dataclass(frozen=True)
class Plan:
    """How a PCA will run. Printing it gives a summary.

    Attributes
    ----------
    solver, precision, reason
        The method that is tried first, and why.
    reads
        How many times that method reads the data.
    peak, memory
        The most bytes that it adds to a process, and the budget.
    scores
        Where the scores go: ``"memory"``, ``"store"``, ``"lazy"`` or ``"none"``.
    """

    shape: tuple[int, int]
    solver: str
    precision: str
    reason: str
    reads: int
    peak: int
    memory: int
    scores: Scores
    method: Method = field(repr=False)
    route: Route = field(repr=False, compare=False)
    matrix_bytes: int = field(repr=False)
    workers: int = field(repr=False)

    @property
    def n_tiles(self) -> int:
        return -(-max(self.shape) // self.route.tiler.length)

    def __str__(self) -> str:
        copy = {Kept: ", then kept in memory", Scratch: ", then copied to a temporary folder", None: ""}[
            Kept if self.route.keeps else self.route.copy
        ]
        threads = counted(self.route.sweep.threads, "thread")
        lines = {
            "Data": f"{self.shape[0]:,} observations x {self.shape[1]:,} features, {size_text(self.matrix_bytes)}",
            "Solver": f"{self.method}: {self.reason}",
            "Reads": f"{counted(self.reads, 'read')} of the data{copy}",
            "Runs on": f"{counted(self.workers, 'worker')}, {threads} each" if self.workers else threads,
            "Memory": f"peak {size_text(self.peak)}, of a budget of {size_text(self.memory)}",
            "Scores": _SCORES[self.scores],
        }
        return "\n".join(f"{name + ':':<9}{text}" for name, text in lines.items())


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
        """The methods that the options allow, from the fastest to the most accurate."""
        long, short = max(self.matrix.shape), min(self.matrix.shape)
        single = np.can_cast(self.matrix.store.dtype, np.float32) and self.options.tol >= 5e-7
        # float32 is checked by a second pass, which must be due anyway or be cheap beside the products.
        checked = self.options.scores or not self.matrix.tall or short >= 500
        worthwhile = single and checked and long * short * max(short, 100) >= _WORTH_FLOAT32
        allowed = [method for method in METHODS if self.options.solver in ("auto", method.solver.name)]
        return [method for method in allowed if method is not GRAM_32 or worthwhile]

    def after(self, method: Method) -> list[Method]:
        """The methods to try if this one is not accurate enough."""
        methods = self.methods()
        return methods[methods.index(method) + 1 :]

    def first(self, methods: list[Method]) -> Plan:
        """The plan of the first of these methods that fits the budget."""
        return next(affordable(methods, self.plan))

    def plan(self, method: Method, count: int | None = None) -> Plan:
        """Plan one method. For a share of the variance, ``count`` is given once it is known."""
        options, short = self.options, min(self.matrix.shape)
        count = count or options.count or (1 if options.share else min(short, options.at_most or short))
        if short > method.solver.largest_size:
            raise BigPCAError(
                f"Both sides of this {self.matrix.shape[0]:,} x {self.matrix.shape[1]:,} matrix are longer than the "
                f"{method.solver.largest_size:,} that {method.solver.name} can decompose, under any memory budget. "
                "Take a subset with features= or observations=."
            )
        searched, saved = short if options.share else count, options.out is not None

        def planned(scores: Scores) -> tuple[Scores, int, Route]:
            needs = of_pca(self.matrix, self.resources, method, count, searched, scores, saved)
            return scores, needs.passes, find_route(self.matrix, needs, self.resources)

        places: list[Scores] = _places(saved, may_be_lazy=self.matrix.tall) if options.scores else ["none"]
        scores, passes, route = next(affordable(places, planned))
        store = self.matrix.store
        return Plan(
            self.matrix.shape,
            method.solver.name,
            method.precision,
            self._reason(method),
            1 if route.copy or route.keeps else passes,
            route.peak,
            self.resources.memory,
            scores,
            method,
            route,
            store.size_of(store.shape),
            self.resources.workers,
        )

    def _reason(self, method: Method) -> str:
        short, side = min(self.matrix.shape), "features" if self.matrix.tall else "observations"
        what = "cross product" if method.solver.name == "gram" else "triangular factor"
        later = self.after(method)
        why = "the fastest exact way" if self.options.solver == "auto" else "as asked"
        text = f"the {short:,} x {short:,} {what} of the {side}, {why}"
        return (
            f"{text}; if its error is over {self.options.tol:g}, {', then '.join(map(str, later))}" if later else text
        )


def plan_projection(
    matrix: Matrix, resources: Resources, precision: str, count: int, saved: bool
) -> tuple[Scores, Route]:
    """Where the scores of a projection go, and how the data is read."""

    def planned(scores: Scores) -> tuple[Scores, Route]:
        return scores, find_route(matrix, of_projection(matrix, resources, precision, count, scores), resources)

    return next(affordable(_places(saved, may_be_lazy=True), planned))


def plan_moments(matrix: Matrix, resources: Resources) -> Route:
    return best_route(matrix, of_moments(matrix), resources)


def _places(saved: bool, may_be_lazy: bool) -> list[Scores]:
    return ["store"] if saved else ["memory", "lazy"] if may_be_lazy else ["memory"]
