"""The start of every call: find the scheduler, and open the data for it."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bigpca.engine import Engine, find_resources, local_resources
from bigpca.errors import BigPCAError, warn
from bigpca.matrix import Matrix, Source, Tile, arrange
from bigpca.matrix.stacking import stack
from bigpca.options import Options
from bigpca.passes.reader import Reader
from bigpca.planning import Route, find_route, of_reading, of_step
from bigpca.planning.demand import Demand
from bigpca.sources import join_metadata, open_source
from bigpca.stores import Compressed, InMemory, Store
from bigpca.stores.computed import portable

_COPIES_TO_SEND = 3  # In the graph, serialised, and on the scheduler.


class Session:
    """One call's engine, and the copies of its data, which go on leaving the ``with`` block.

    A ``forecast`` is for a plan, and reads nothing.
    """

    def __init__(self, options: Options, forecast: bool = False, engine: Engine | None = None) -> None:
        self._copies = ExitStack()
        self.options, self.forecast, self.peak = options, forecast, 0
        self.engine = engine or Engine(find_resources(options.budget), options.progress)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._copies.close()

    def release(self) -> None:
        """Leave the copies to the lazy array that reads them. They go when it does."""
        self._copies.pop_all()

    def forecasting(self) -> "Session":
        return Session(self.options, True, self.engine)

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

    def open_matrix(self, data: Any) -> Matrix:
        source = self.open_source(data)
        axis = 0 if is_list(data) else self._axis(source)
        return self.arrange(source, axis, self.options.observations, self.options.features)

    def open_source(self, data: Any) -> Source:
        """A list of inputs becomes one source, with its observations along the first axis."""
        if not is_list(data):
            return self._placed([open_source(data, self.options, self.engine.resources.memory)])[0]
        if not data or not all(map(_is_input, data.values() if isinstance(data, Mapping) else data)):
            raise BigPCAError(
                f"bigpca reads a {type(data).__name__} as several inputs to stack, each a path or a matrix. "
                "For a table of numbers, give numpy.array(data) or pandas.DataFrame(data)."
            )
        named = (
            list(data.items())
            if isinstance(data, Mapping)
            else [(_name(*entry), entry[1]) for entry in enumerate(data)]
        )
        sources, memory = [], self.engine.resources.memory
        for _, part in named:
            sources.append(open_source(part, self.options, memory))
            memory -= sources[-1].held
        share = max(0, memory) // 3 // len(sources)
        parts = [self.by_rows(arrange(source, self._axis(source)), 1, share) for source in self._placed(sources)]
        return stack(parts, [str(name) for name, _ in named])

    def arrange(self, source: Source, axis: int, observations: Any, features: Any) -> Matrix:
        """The sample sheet is joined first, so that a subset can name its columns."""
        if self.options.metadata is None:
            return arrange(source, axis, observations, features)
        source, check = join_metadata(source, axis, self.options.metadata)
        matrix = arrange(source, axis, observations, features)
        check(matrix.observations.chosen)
        return matrix

    def _route(self, matrix: Matrix, demand: Demand) -> Route:
        route = find_route(matrix, demand, self.engine.resources)
        self.peak = max(self.peak, route.peak)
        return route

    def _axis(self, source: Source) -> int:
        options, shape = self.options, source.store.shape
        if options.samples_are_fewer and source.is_table and not options.transpose and options.observation_dim is None:
            if shape[0] > shape[1] and not self.forecast:
                warn(f"The {shape[1]:,} columns were taken as the samples. If the rows are, set observation_dim=0.")
            return int(shape[0] > shape[1])
        return source.observation_axis(options.observation_dim, options.transpose)

    def _placed(self, sources: list[Source]) -> list[Source]:
        """Data in the caller's memory goes to a cluster only if the budget allows; else threads work on it here."""
        resources = self.engine.resources
        sending = [_COPIES_TO_SEND * source.store.nbytes * _is_local(source.store) for source in sources]
        if resources.shared:
            return sources
        if 2 * sum(sending) > resources.memory:
            self.engine = Engine(local_resources(self.options.budget), self.options.progress)
            return sources
        return [
            replace(source, store=portable(source.store), held=source.held + size) if size else source
            for source, size in zip(sources, sending, strict=True)
        ]


def _is_local(store: Store) -> bool:
    return isinstance(store.data if isinstance(store, Compressed) else store, InMemory)


def is_list(data: Any) -> bool:
    return isinstance(data, list | tuple) or type(data) is dict


def _is_input(data: Any) -> bool:
    return not (is_list(data) or isinstance(data, int | float | np.number) or getattr(data, "ndim", 2) < 2)


def _name(number: int, data: Any) -> str:
    return os.fspath(data) if isinstance(data, str | os.PathLike) else str(number)
