"""Deliver a matrix's tiles to a function, along a planned route."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Self, TypeVar

import dask.array as da

from bigpca.blocks import Array
from bigpca.engine import Engine, lazy_rows
from bigpca.matrix import Matrix, Tile, Tiler
from bigpca.planning import Route
from bigpca.stores import Box, Grid, Keeping, Scratch, Slab, Store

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
        self.route = route
        if type(self._store) is not (Keeping if route.keeps else route.copy):
            self._drop_copy()

    def fold(self, function: Callable[[Iterator[Tile]], Summary], label: str) -> Summary:
        """Summarise all the tiles."""
        sweep, work = self.route.sweep, partial(_on_tiles, function, self.route.tiler, None)
        return self.engine.fold(self._filled(), sweep, self._boxes(sweep.grid), work, label)

    def sample(self, function: Callable[[Iterator[Tile]], Summary], dtype: Any) -> Summary:
        """Summarise the first tile alone."""
        sweep, work = self.route.sweep, partial(_on_tiles, function, self.route.tiler._replace(dtype=dtype), 1)
        return self.engine.fold(self._filled(), sweep, self._boxes(sweep.grid)[:1], work, None)

    def lazy(self, function: Callable[[Iterator[Tile]], Array], width: int, dtype: Any, rows: int) -> da.Array:
        """A Dask array with a row for each observation, in blocks of about ``rows``, made from tiles on demand."""
        self.follow(self.route._replace(keeps=False))
        store, sweep = self._filled(), self.route.sweep
        self._store = self.matrix.store  # The graph owns the copy now, and it goes when that does.
        sweep = sweep._replace(tasks=max(sweep.tasks, self.matrix.shape[0] // rows))
        groups = sweep.deal(self._boxes(sweep.grid))
        lengths = [sum(map(self.matrix.observations.count, group)) for group in groups]
        work = partial(_on_tiles, function, self.route.tiler, None)
        return lazy_rows(store, groups, work, sweep.slab_rows, (tuple(lengths), (width,)), dtype)

    def _boxes(self, grid: Grid) -> list[Box]:
        """The boxes that hold some of the subset."""
        sides = [side for side in (self.matrix.observations, self.matrix.features) if side.chosen is not None]
        return [box for box in grid.boxes() if all(side.touches(box) for side in sides)]

    def _filled(self) -> Store:
        source, route = self.matrix.store, self.route
        if self._store is source and route.keeps:
            self._store = Keeping(source)
        elif self._store is source and route.copy and route.copy_sweep:
            copy = route.copy(route.copy_sweep.grid, source.dtype)
            copy.create()
            self._store, boxes = copy, list(route.copy_sweep.grid.boxes())
            self.engine.fold(source, route.copy_sweep, boxes, partial(_each, copy.write), "Reading")
        if isinstance(self._store, Keeping):
            self._store.expect(route.sweep.grid)
        return self._store

    def _drop_copy(self) -> None:
        if isinstance(self._store, Scratch):
            self._store.remove()
        self._store = self.matrix.store


def _on_tiles(function: Callable[[Iterator[Tile]], Any], tiler: Tiler, most: int | None, slabs: Iterator[Slab]) -> Any:
    return function(islice(tiler(slabs), most))


def _each(action: Callable[[Slab], None], slabs: Iterator[Slab]) -> None:
    for slab in slabs:
        action(slab)
        del slab  # Or it would stay in memory while the next is read.
