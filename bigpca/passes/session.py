"""What the passes of one call share."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Self

from bigpca.engine import Engine, Resources, find_resources
from bigpca.errors import listing, warn
from bigpca.matrix import Matrix, Tile
from bigpca.options import Options
from bigpca.passes.reader import Reader
from bigpca.planning import Route, find_route, of_reading, of_step
from bigpca.planning.demand import Demand
from bigpca.planning.usage import Usage
from bigpca.solvers import check_solver

_ROUNDS = 20  # A killed pass loses at most one of these.


class Session:
    """One call's engine, and the copies of its data, which go on leaving the ``with`` block.

    A ``forecast`` is for a plan, and reads nothing.
    """

    def __init__(self, options: Options, forecast: bool = False, engine: Engine | None = None) -> None:
        check_solver(options.solver)
        self._copies = ExitStack()
        self.doubts: set[str] = set()
        self.options, self.forecast, self.usage = options, forecast, Usage()
        self.observation_grid: Any = None  # Where several dimensions of observations were stacked, their coordinates.
        self.units: list[str] = []  # Those of the data, as far as it says.
        self.tokens: list[str] = []  # What identifies each input, for a checkpoint.
        self.engine = engine or self.engine_for(find_resources(options.budget))

    def engine_for(self, resources: Resources) -> Engine:
        return Engine(
            resources._replace(rounds=1 if self.options.checkpoint is None else _ROUNDS), self.options.progress
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._copies.close()
        if error[0] is None and (names := sorted(self.doubts)):
            warn(
                f"The data looks like logarithms, and is used as counts by {listing(names)}. "
                "If the counts are in a layer or in raw, name that with array=."
            )

    def release(self) -> None:
        """Leave the copies to the lazy array that reads them. They go when it does."""
        self._copies.pop_all()

    def forecasting(self, memory: int | None = None) -> "Session":
        resources = self.engine.resources
        return Session(self.options, True, Engine(resources._replace(memory=memory or resources.memory), False))

    def by_rows(self, matrix: Matrix, passes: int = 1, most_kept: int | None = None) -> Matrix:
        """The matrix, or a copy of it, in a form that others can read by rows so many times."""
        resources, reader = self.engine.resources, self._copies.enter_context(Reader(matrix, self.engine))
        most_kept = (resources.memory - matrix.held) // 3 if most_kept is None else most_kept
        reader.follow(self._route(matrix, of_reading(passes, most_kept)))
        return reader.served(self.forecast)

    def fold_rows(
        self, label: str, matrix: Matrix, function: Callable[[Iterator[Tile]], Any], summary: int, per_observation: int
    ) -> Any:
        """One pass for a step. The sizes are in bytes."""
        with Reader(matrix, self.engine) as reader:
            reader.follow(self.route_for_step(matrix, summary, per_observation))
            return reader.fold(function, label)

    def route_for_step(self, matrix: Matrix, summary: int, per_observation: int) -> Route:
        return self._route(matrix, of_step(summary, per_observation))

    def _route(self, matrix: Matrix, demand: Demand) -> Route:
        route = find_route(matrix, demand, self.engine.resources)
        self.usage = self.usage.max(route.usage)
        return route
