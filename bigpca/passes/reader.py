"""Deliver a matrix's tiles to a function, along a planned route."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

from bigpca.blocks import Array
from bigpca.engine import Engine, Sweep, lazy_rows
from bigpca.libraries import da
from bigpca.matrix import Matrix, Tile, Tiler
from bigpca.passes.copying import make_copy, on_tiles
from bigpca.passes.resuming import fold_in_rounds
from bigpca.passes.sinks import ArraySink, Discard, Sink, Written
from bigpca.planning import Route
from bigpca.stores import OnWorkers, Scratch, Stash, Store
from bigpca.stores.stash import Promised

Summary = TypeVar("Summary")


class Reader:
    """Owns the copy that a route asks for, and drops it on leaving the ``with`` block."""

    route: Route
    _slab_size: int | None

    def __init__(self, matrix: Matrix, engine: Engine) -> None:
        self.matrix, self.engine = matrix, engine
        self._store = matrix.store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._drop_copy()

    def follow(self, route: Route) -> None:
        """Use this route from now on. A copy that an earlier route made serves again."""
        self.route, store = route, self._store
        serves = type(store) is route.copy
        if serves and isinstance(store, Stash):
            serves = (
                store.sparsity.major != route.tiler.by_rows and store.held - store.indptr.nbytes <= route.kept.bound
            )
        if serves and isinstance(store, OnWorkers):  # It delivers the slabs that it was filled with.
            serves = route.tiler.along.axes == (store.axis,) and route.sweep.slab_size == self._slab_size
        self._slab_size = route.sweep.slab_size
        if not serves:
            self._drop_copy()

    def fold(
        self,
        function: Callable[[Iterator[Tile]], Summary],
        label: str | None,
        operand: Any = None,
        cached: bool = False,
        brief: bool = False,
    ) -> Summary:
        """Summarise all the tiles, which are small enough to stay ``cached`` if that is asked.

        For a checkpoint, ``operand`` is what the function was made from. A ``brief`` pass is one of many, with a
        small sum; over data that is kept, it is saved only whole.
        """
        whole = brief and bool(self.route.copy or self.matrix.store.resident)
        rounds = 1 if whole else self.engine.resources.rounds
        return self._fold(function, None, label, operand, rounds, cached, brief)

    def write(
        self,
        function: Callable[[Sink, Iterator[Tile]], Written],
        sink: Sink,
        label: str,
        operand: Any = None,
        cached: bool = False,
    ) -> Any:
        """Summarise the tiles, and write rows for them to a sink."""
        if self.engine.checkpoint is None:
            return self.fold(partial(function, sink), label, cached=cached).finish(sink)
        if isinstance(sink, Discard):
            return self.fold(partial(_summary_of, function), label, operand, cached)
        # A round's rows all come here, and must fit the budget.
        rounds = max(self.engine.resources.rounds, 16 * sink.array.nbytes // self.engine.resources.memory)  # type: ignore[attr-defined]
        return self._fold(partial(function, ArraySink(None)), sink, label, operand, rounds, cached, brief=False)

    def _fold(
        self,
        function: Callable[[Iterator[Tile]], Any],
        sink: Sink | None,
        label: str | None,
        operand: Any,
        rounds: int,
        cached: bool,
        brief: bool,
    ) -> Any:
        tiler, engine = self.route.tiler.cached() if cached else self.route.tiler, self.engine
        work, filled = partial(on_tiles, function, tiler), partial(self._filled, brief)
        if engine.checkpoint is None:
            store, sweep = filled()
            return engine.fold(store, sweep, tiler.touched(sweep.grid.boxes(), store), work, label)
        key = engine.checkpoint.next_key(label, self.matrix.shape, tiler.by_rows, tiler.dtype, sink is None, operand)
        return fold_in_rounds(engine, key, filled, tiler, work, rounds, sink, label)

    def sample(self, function: Callable[[Iterator[Tile]], Summary], dtype: Any) -> Summary:
        """Summarise the first tile alone."""
        route, tiler = self.route, self.route.tiler._replace(dtype=dtype)
        store, sweep = (self.matrix.store, route.sweep) if route.copy in (None, OnWorkers) else self._filled()
        return self.engine.fold(
            store, sweep, tiler.touched(sweep.grid.boxes(), store)[:1], partial(_on_first, function, tiler), None
        )

    def lazy(self, function: Callable[[Iterator[Tile]], Array], width: int, dtype: Any, rows: int) -> da.Array:
        """A Dask array with a row for each observation, in blocks of about ``rows``, made from tiles on demand."""
        # It may be computed long afterwards, and should not hold the workers' memory till then.
        self.follow(self.route._replace(copy=None if self.route.copy is OnWorkers else self.route.copy))
        (store, sweep), tiler = self._filled(), self.route.tiler
        self._store = self.matrix.store  # The graph owns the copy now, and it goes when that does.
        sweep = sweep._replace(tasks=max(sweep.tasks, self.matrix.shape[0] // rows))
        groups = sweep.deal(tiler.touched(sweep.grid.boxes(), store))
        lengths = [sum(map(tiler.observations.count, group)) for group in groups]
        work = partial(on_tiles, function, tiler)
        return lazy_rows(store, groups, work, sweep.slab_size, (tuple(lengths), (width,)), dtype)

    def served(self, forecast: bool) -> Matrix:
        """The matrix as the route reads it, for others to be derived from. A forecast makes no copy."""
        matrix, route = self.matrix, self.route
        if route.copy is None or route.copy_sweep is None:
            return matrix
        if not forecast:
            store, _ = self._filled()
        elif route.copy is OnWorkers and (sparsity := matrix.store.sparsity):
            store = Promised(matrix.store, matrix.store.shape, sparsity.major, sparsity.entries)
        elif route.copy is Stash and (sparsity := matrix.sparsity):
            store = Promised(matrix.store, matrix.shape, 0, int(sparsity.entries * sparsity.share))
        else:
            store = route.copy(route.copy_sweep.grid, matrix.store.dtype)  # type: ignore[call-arg, arg-type]
        held = matrix.held + (store.held if isinstance(store, Stash) else route.kept.bound + store.held)
        spare = matrix.spare + forecast * (route.kept.bound - route.kept.likely)
        observations, features, *_ = route.tiler
        return Matrix(store, observations, features, matrix.labels, matrix.paths, held, matrix.input_dtype, spare)

    def _filled(self, brief: bool = False) -> tuple[Store, Sweep]:
        source, route = self.matrix.store, self.route
        if self._store is source and route.copy:
            self._store = make_copy(self.matrix, route, self.engine)
        if isinstance(self._store, OnWorkers):
            grid = self._store.grid
            return self._store, route.sweep._replace(grid=grid, tasks=grid.n_boxes, light=brief and route.sweep.light)
        # Where a stash is best cut is known only once it is made.
        return self._store, route.sweep._replace(grid=self._store.grid) if route.copy is Stash else route.sweep

    def _drop_copy(self) -> None:
        if self._store is not self.matrix.store and isinstance(self._store, Scratch | Stash | OnWorkers):
            self._store.remove()
        self._store = self.matrix.store


def _summary_of(function: Callable[[Sink, Iterator[Tile]], Written], tiles: Iterator[Tile]) -> Any:
    return function(Discard(), tiles).summary


def _on_first(function: Callable[[Iterator[Tile]], Any], tiler: Tiler, slabs: Iterator[Any]) -> Any:
    return function(islice(tiler(slabs), 1))
