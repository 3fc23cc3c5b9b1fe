"""Deliver a matrix's tiles to a function, along a planned route."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

import dask.array as da

from bigpca.blocks import Array
from bigpca.engine import Engine, Sweep, lazy_rows
from bigpca.matrix import Matrix, Tile, Tiler
from bigpca.passes.copying import copy_dense, copy_sparse, on_tiles
from bigpca.planning import Route
from bigpca.stores import Keeping, Scratch, Stash, Store
from bigpca.stores.stash import Promised

Summary = TypeVar("Summary")


class Reader:
    """Owns the copy that a route asks for, and drops it on leaving the ``with`` block."""

    route: Route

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
        serves = type(store) is (Keeping if route.keeps else route.copy)
        if serves and isinstance(store, Stash):
            serves = store.sparsity.major != route.tiler.by_rows and store.held - store.indptr.nbytes <= route.allowance
        if not serves:
            self._drop_copy()

    def fold(self, function: Callable[[Iterator[Tile]], Summary], label: str | None) -> Summary:
        """Summarise all the tiles."""
        (store, sweep), tiler = self._filled(), self.route.tiler
        return self.engine.fold(
            store, sweep, tiler.touched(sweep.grid.boxes(), store), partial(on_tiles, function, tiler), label
        )

    def sample(self, function: Callable[[Iterator[Tile]], Summary], dtype: Any) -> Summary:
        """Summarise the first tile alone."""
        (store, sweep), tiler = self._filled(), self.route.tiler._replace(dtype=dtype)
        return self.engine.fold(
            store, sweep, tiler.touched(sweep.grid.boxes(), store)[:1], partial(_on_first, function, tiler), None
        )

    def lazy(self, function: Callable[[Iterator[Tile]], Array], width: int, dtype: Any, rows: int) -> da.Array:
        """A Dask array with a row for each observation, in blocks of about ``rows``, made from tiles on demand."""
        self.follow(self.route._replace(keeps=False))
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
        elif route.copy is Stash and (sparsity := matrix.sparsity):
            store = Promised(matrix.store, matrix.shape, 0, int(sparsity.entries * sparsity.share))
        else:
            store = route.copy(route.copy_sweep.grid, matrix.store.dtype)  # type: ignore[call-arg, arg-type]
        held = matrix.held + (store.held if isinstance(store, Stash) else route.allowance + store.held)
        observations, features, *_ = route.tiler
        return Matrix(store, observations, features, matrix.labels, matrix.paths, held, matrix.input_dtype)

    def _filled(self) -> tuple[Store, Sweep]:
        source, route = self.matrix.store, self.route
        if self._store is source and route.keeps:
            self._store = Keeping(source)
        elif self._store is source and route.copy:
            self._store = (copy_sparse if route.copy is Stash else copy_dense)(self.matrix, route, self.engine)
        if isinstance(self._store, Keeping):
            self._store.expect(route.sweep.grid)
        # Where a stash is best cut is known only once it is made.
        return self._store, route.sweep._replace(grid=self._store.grid) if route.copy is Stash else route.sweep

    def _drop_copy(self) -> None:
        if self._store is not self.matrix.store and isinstance(self._store, Scratch | Stash):
            self._store.remove()
        self._store = self.matrix.store


def _on_first(function: Callable[[Iterator[Tile]], Any], tiler: Tiler, slabs: Iterator[Any]) -> Any:
    return function(islice(tiler(slabs), 1))
