"""The plan of a PCA, as its user sees it."""

from dataclasses import dataclass, field

from bigpca.errors import counted, size_text
from bigpca.planning.demand import Scores
from bigpca.planning.route import Route
from bigpca.planning.usage import Usage
from bigpca.solvers import Iteration, Method
from bigpca.stores import Kept, OnWorkers, Scratch, Stash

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
        How many times the steps and that method read the data. For Krylov, it is an estimate.
    steps
        The preprocessing, spelled out. Until that is fitted, ``shape`` is as if filters kept everything.
    peak, bound, memory
        The bytes that it is expected to add to a process, the most that it can add, and the budget.
    scores
        Where the scores go: ``"memory"``, ``"store"``, ``"lazy"`` or ``"none"``.
    """

    shape: tuple[int, int]
    reason: str
    reads: int
    usage: Usage
    memory: int
    scores: Scores
    method: Method = field(repr=False)
    route: Route = field(repr=False, compare=False)
    matrix_bytes: int = field(repr=False)
    workers: int = field(repr=False)
    iteration: Iteration | None = field(default=None, repr=False)
    sparse: bool = field(default=False, repr=False)
    steps: tuple[str, ...] = ()
    input_shape: tuple[int, int] | None = field(default=None, repr=False)

    @property
    def solver(self) -> str:
        return self.method.solver.name

    @property
    def precision(self) -> str:
        return self.method.precision

    @property
    def peak(self) -> int:
        return self.usage.likely

    @property
    def bound(self) -> int:
        return self.usage.bound

    @property
    def n_tiles(self) -> int:
        return -(-max(self.shape) // (self.route.tiler.length or 2048))

    def __str__(self) -> str:
        copies = {
            Kept: "kept in memory",
            Scratch: "copied to a temporary folder",
            Stash: "kept in compact form",
            OnWorkers: "kept on the workers",
        }
        copy = copies.get(self.route.copy)  # type: ignore[arg-type]
        if self.route.copy is Stash:
            overflow = (
                f", in up to {size_text(self.route.kept.bound)} of memory and then" if self.route.kept.bound else ""
            )
            copy = f"{'turned and ' if self.route.turns else ''}{copy}{overflow} in a temporary folder"
        (n, p), about = self.input_shape or self.shape, "about " if self.iteration and not copy else ""
        steps = [f"{number}. {step}" for number, step in enumerate(self.steps, 1)]
        threads = counted(self.route.sweep.threads, "thread")
        budget = size_text(self.memory)
        lines = {
            "Data": f"{n:,} observations x {p:,} features, {'sparse, ' * self.sparse}{size_text(self.matrix_bytes)}",
            **({"Steps": ("\n" + " " * 9).join(steps)} if steps else {}),
            "Solver": f"{self.method}: {self.reason}",
            "Reads": f"{about}{counted(self.reads, 'read')} of the data{f', then {copy}' if copy else ''}",
            "Runs on": f"{counted(self.workers, 'worker')}, {threads} each" if self.workers else threads,
            "Memory": f"peak {size_text(self.peak)} (at most {size_text(self.bound)}), of a budget of {budget}",
            "Scores": _SCORES[self.scores],
        }
        return "\n".join(f"{name + ':':<9}{text}" for name, text in lines.items())
