"""The plan of a PCA: which method, what it holds in memory, and where the scores go."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bigpca.engine import Resources
from bigpca.errors import BigPCAError, BudgetError, counted, size_text
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.planning.route import MB, Demand, Route, find_route
from bigpca.solvers import GRAM_32, METHODS, Method
from bigpca.stores import Kept, Scratch

Scores = Literal["memory", "store", "lazy", "none"]
_WORTH_FLOAT32 = 2e9  # Multiplications; fewer take some tens of milliseconds in float64.
_SCORES = {
    "memory": "computed into memory",
    "store": "written to the output as they are computed",
    "lazy": "left lazy, because they do not fit the budget; give out= to store them",
    "none": "not computed",
}


def score_dtype(data: np.dtype[Any]) -> np.dtype[np.floating]:
    return np.dtype(np.float32 if data.kind == "f" and data.itemsize <= 4 else np.float64)


def score_bytes(where: Scores, elements: int, data: np.dtype[Any], resources: Resources) -> int:
    """The memory that scores take while they are computed."""
    size = elements * score_dtype(data).itemsize
    if where == "store":  # Each task holds a few chunks on their way.
        return min(4 * size, 12 * MB * resources.threads)
    return size * _copies_gathered(resources) if where == "memory" else 0


def _copies_gathered(resources: Resources) -> int:
    """On a cluster, results are merged in pieces, sent, and put together."""
    return 1 if resources.shared else 3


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

    @property
    def score_dtype(self) -> np.dtype[np.floating]:
        return score_dtype(self.matrix.store.dtype)

    def methods(self) -> list[Method]:
        """The methods that the options allow, from the fastest to the most accurate."""
        long, short = max(self.matrix.shape), min(self.matrix.shape)
        single = np.can_cast(self.matrix.store.dtype, np.float32) and self.options.tol >= 5e-7
        # float32 is checked by a second pass, which must be due anyway or be cheap beside the products.
        checked = self.options.scores or not self.matrix.tall or short >= 500
        worthwhile = single and checked and long * short * max(short, 100) >= _WORTH_FLOAT32
        allowed = [method for method in METHODS if self.options.solver in ("auto", method.solver.name)]
        return [method for method in allowed if method is not GRAM_32 or worthwhile]

    def first(self, methods: list[Method]) -> Plan:
        """The plan of the first of these methods that fits the budget."""
        refusals = []
        for method in methods:
            try:
                return self.plan(method)
            except BudgetError as error:
                refusals.append(error)
        raise min(refusals, key=lambda error: error.needed)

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
        scores: Scores = "none" if not options.scores else "store" if options.out is not None else "memory"
        try:
            demand = self._demand(method, count, scores)
            route = find_route(self.matrix, demand, self.resources)
        except BudgetError:
            if scores != "memory" or not self.matrix.tall:
                raise
            demand = self._demand(method, count, scores := "lazy")
            route = find_route(self.matrix, demand, self.resources)
        store = self.matrix.store
        return Plan(
            self.matrix.shape,
            method.solver.name,
            method.precision,
            self._reason(method),
            1 if route.copy or route.keeps else demand.passes,
            route.peak,
            self.resources.memory,
            scores,
            method,
            route,
            store.size_of(store.shape),
            self.resources.workers,
        )

    def _demand(self, method: Method, count: int, scores: Scores) -> Demand:
        (n, p), short, tall = self.matrix.shape, min(self.matrix.shape), self.matrix.tall
        grid = math.prod(self.matrix.labels.feature_sizes.values())
        single = method.precision == "float32"
        gathered = _copies_gathered(self.resources)
        components = 8 * p * count + (8 * grid * count if grid > p else 0)
        if tall:
            outputs = 3 * components + score_bytes(scores, n * count, self.matrix.store.dtype, self.resources)
        else:
            outputs = components * gathered + 24 * n * count + 48 * count**2
        saving = 0 if self.options.out is None else 3 * self.matrix.labels.nbytes + min(2 * components, 48 * MB)
        decomposing = method.solver.workspace(short, short if self.options.share else count)
        return Demand(
            by_rows=tall,
            precision=method.precision,
            passes=2 if not tall or single or scores in ("memory", "store") else 1,
            summary=8 * short**2,
            accumulating=4 * short**2 if single else 0,
            per_entry=16 * count + (8 * short if method.solver.name == "tsqr" else 0) + (0 if tall else 150),
            throughout=100 * p + 24 * grid + (0 if tall else 40 * p * (gathered - 1)),
            outputs=outputs,
            serial=max(decomposing, outputs + saving),
        )

    def _reason(self, method: Method) -> str:
        short, side = min(self.matrix.shape), "features" if self.matrix.tall else "observations"
        what = "cross product" if method.solver.name == "gram" else "triangular factor"
        later = self.methods()[self.methods().index(method) + 1 :]
        why = "the fastest exact way" if self.options.solver == "auto" else "as asked"
        text = f"the {short:,} x {short:,} {what} of the {side}, {why}"
        return (
            f"{text}; if its error is over {self.options.tol:g}, {', then '.join(map(str, later))}" if later else text
        )
