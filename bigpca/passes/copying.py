"""The pass that makes the copy that a route asks for."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from bigpca.blocks.sparse import float_dtype
from bigpca.engine import Engine
from bigpca.matrix import Matrix, Tile, Tiler
from bigpca.planning import Route
from bigpca.stores import OnWorkers, Scratch, Slab, Stash, Store
from bigpca.stores.shelf import Shelf
from bigpca.stores.stash import index_dtype, pack
from bigpca.stores.turned import Turned, entry_dtype, sort_into_strips
from bigpca.summaries import Total


def on_tiles(function: Callable[[Iterator[Tile]], Any], tiler: Tiler, slabs: Iterator[Slab]) -> Any:
    return function(tiler(slabs))


def make_copy(matrix: Matrix, route: Route, engine: Engine) -> Store:
    return {Stash: _stash, OnWorkers: _keep_on_workers}.get(route.copy, _copy_dense)(matrix, route, engine)  # type: ignore[arg-type]


def _keep_on_workers(matrix: Matrix, route: Route, engine: Engine) -> Store:
    sweep, (axis,) = route.sweep, route.tiler.along.axes
    groups = sweep.deal(route.tiler.touched(sweep.grid.boxes(), matrix.store))
    starts = [group[0][axis].start for group in groups]
    return OnWorkers(matrix.store, axis, starts, engine.keep_on_workers(matrix.store, sweep, groups))


def _copy_dense(matrix: Matrix, route: Route, engine: Engine) -> Store:
    """It has the shape of the whole store. In memory, boxes outside the subset are left unwritten."""
    sweep = route.copy_sweep
    assert sweep is not None and route.copy is not None
    copy: Any = route.copy(sweep.grid, matrix.store.dtype)  # type: ignore[call-arg, arg-type]
    copy.create(route.sweep.grid)
    with ExitStack() as on_error:
        boxes = list(sweep.grid.boxes())
        if isinstance(copy, Scratch):
            on_error.callback(copy.remove)
            engine.check_shared([copy.folder])
        else:
            boxes = route.tiler.touched(boxes, matrix.store)
        engine.fold(matrix.store, sweep, boxes, partial(_each, copy.write), "Reading")
        on_error.pop_all()
    return copy


def _stash(matrix: Matrix, route: Route, engine: Engine) -> Store:
    """The subset alone, with its lines the way that the route reads them."""
    sweep, sparsity, dtype = route.copy_sweep, matrix.sparsity, matrix.store.dtype
    assert sweep is not None and sparsity is not None
    tiler = Tiler(matrix.observations, matrix.features, not sparsity.major, 0, dtype)
    read = partial(engine.fold, matrix.store, sweep, tiler.touched(sweep.grid.boxes(), matrix.store), label="Reading")
    major, entries = int(not route.tiler.by_rows), int(sparsity.entries * sparsity.share)
    packed = entries * (index_dtype(matrix.shape[1 - major]).itemsize + float_dtype(dtype).itemsize)
    unsorted = entries * entry_dtype(dtype).itemsize if route.turns else 0
    # The strips are read once and the stash many times, so they go to disk first.
    shared_out = route.kept.bound * unsorted // max(1, unsorted + packed)
    for_strips = max(0, min(shared_out, route.kept.bound - packed))

    with ExitStack() as on_error, ExitStack() as afterwards:
        on_error.callback((shelf := Shelf(route.kept.bound - for_strips, packed)).remove)
        engine.check_shared([shelf.folder])
        if route.turns:
            afterwards.callback((strips := Shelf(for_strips, unsorted)).remove)
            source = Turned(
                matrix.shape, major, dtype, read(partial(on_tiles, partial(_sort, strips, dtype), tiler)).value
            )
            sweep = sweep._replace(grid=source.grid, tasks=route.sweep.tasks)
            tiles = engine.fold(source, sweep, list(source.grid.boxes()), partial(_pack, shelf), "Turning")
        else:
            tiles = read(partial(on_tiles, partial(_pack, shelf), tiler))
        on_error.pop_all()
    return Stash(matrix.shape, major, dtype, shelf, tiles.value)


def _sort(shelf: Shelf, dtype: Any, tiles: Iterator[Any]) -> Total:
    return Total(sort_into_strips(shelf, dtype, ((where.start, values) for where, values in tiles)))


def _pack(shelf: Shelf, tiles: Iterator[Any]) -> Total:
    return Total(pack(shelf, (tile.values for tile in tiles)))


def _each(action: Callable[[Slab], None], slabs: Iterator[Slab]) -> None:
    for slab in slabs:
        action(slab)
        del slab  # Or it would stay in memory while the next is read.
