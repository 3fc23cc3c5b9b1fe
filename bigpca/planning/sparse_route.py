"""Ways to read a sparse matrix: as it is stored, or from a compact copy, which may be turned."""

from collections.abc import Iterator

import numpy as np

from bigpca.blocks.sparse import float_dtype
from bigpca.engine import Resources, Sweep
from bigpca.matrix import Derived, Matrix, Side, Tiler
from bigpca.planning.demand import MANY_PASSES, MB, Demand
from bigpca.planning.route import Route, kept_on_workers, peak_bytes, task_count
from bigpca.planning.usage import Usage
from bigpca.stores import Stash, Store, turned
from bigpca.stores.compressed import ENTRIES_PER_LINE
from bigpca.stores.folders import disk_can_spare
from bigpca.stores.stash import Promised, index_dtype

_SLAB = 2**19  # Entries: enough to dwarf Python's share of the work, and few enough to stay in cache.
_WORKING_BYTES = 32  # For each entry of a slab: its subset, and the parts that it is split into.
_BLAS = 4 * MB
_COMPILING = 40 * MB  # The kernels are compiled in the first job after installing.


def sparse_routes(matrix: Matrix, demand: Demand, resources: Resources, shrink: int) -> Iterator[Route]:
    """The routes with slabs that are ``shrink`` times smaller than the fastest, best first."""
    store, size = matrix.store, max(1, _SLAB // shrink)
    assert store.sparsity is not None
    turns = (store.sparsity.major in matrix.observations.axes) != demand.by_rows
    if turns or (resources.shared and demand.passes >= (MANY_PASSES if resources.rounds > 1 else 2)):
        route, wanted = _stashed(matrix, demand, resources, size, turns)
        if turns or wanted:
            yield route
    if not turns:
        route = _direct(matrix, store, (matrix.observations, matrix.features), demand, resources, size)
        yield from kept_on_workers(route, matrix, demand, resources)
        yield route


def _direct(
    matrix: Matrix,
    store: Store,
    sides: tuple[Side, Side],
    demand: Demand,
    resources: Resources,
    size: int,
    first: int = 0,
) -> Route:
    """``first`` is the memory that making ``store`` takes."""
    assert store.sparsity is not None
    tiler = Tiler(*sides, demand.by_rows, 0, np.dtype(demand.precision), demand.form)
    lines = min(tiler.along.size, max(1, size // ENTRIES_PER_LINE))
    if demand.form != "sparse":
        tiler = tiler._replace(length=max(1, min(lines, 4 * size // tiler.across.size)))
    dense = tiler.length * tiler.across.size * tiler.dtype.itemsize * (1 + demand.tile_copies)
    reading = _reading_bytes(store, size) + dense + lines * demand.per_entry
    sweep = _sweep(store, resources, size, demand.summary)
    peak = peak_bytes(matrix, demand, resources, sweep, reading, first, _BLAS)
    return Route(tiler, sweep, None, None, peak.plus(_COMPILING, 0))


def _stashed(matrix: Matrix, demand: Demand, resources: Resources, size: int, turns: bool) -> tuple[Route, bool]:
    """The route through a stash, and whether that is worth making where it is not needed."""
    store, sparsity, major = matrix.store, matrix.sparsity, int(not demand.by_rows)
    assert sparsity is not None
    # Each strip is gathered from every tile, so turning wants few, large tiles.
    copy_sweep = _sweep(store, resources, min(4 * size, max(size, sparsity.entries // 64)) if turns else size, 0)
    assert copy_sweep.slab_size is not None
    copying = _reading_bytes(store, copy_sweep.slab_size)
    if turns:
        copying += turned.WORKING_BYTES * min(copy_sweep.slab_size + matrix.shape[1 - major], sparsity.entries)
    tables = 4 * turned.STRIPS * (sparsity.entries // copy_sweep.slab_size + 1) if turns else 0
    sides = Side((0,), matrix.shape[:1]), Side((1,), matrix.shape[1:])
    promised = Promised(store, matrix.shape, major, sparsity.entries)
    route = _direct(matrix, promised, sides, demand, resources, size, copy_sweep.threads * copying + tables)

    peak = route.usage.plus(12 * matrix.shape[major])
    index, value = index_dtype(matrix.shape[1 - major]).itemsize, float_dtype(store.dtype).itemsize
    per_entry = index + value + (turned.entry_dtype(store.dtype).itemsize if turns else 0)
    most = (3 if store.dask_arrays else 1) * sparsity.entries * per_entry + MB
    room = max(0, min(resources.memory - peak.bound, demand.most_kept)) if resources.shared else 0
    likely = sparsity.entries * sparsity.share
    kept = Usage().plus(min(room, most), likely * (per_entry - value + _value_bytes(store, demand)))
    route = route._replace(copy=Stash, copy_sweep=copy_sweep, usage=peak.plus(*kept), kept=kept, turns=turns)

    if store.resident and sparsity.share == 1:
        return route, False
    overflow = int(min(most, 3 * likely * per_entry + MB)) - room
    if likely * per_entry + MB <= room and (most <= room or disk_can_spare(overflow)):
        return route, True
    # What overflows is read back far sooner than the input is decoded, or a selection is taken from it.
    saves_much = demand.passes >= MANY_PASSES or sparsity.share <= 1 / 3
    return route, saves_much and not store.resident and disk_can_spare(overflow)


def _value_bytes(store: Store, demand: Demand) -> float:
    """Small counts are packed in a byte. Steps mostly read those; other floats are as likely to be counts as not."""
    if store.dtype.kind != "f" or (demand.serves and not isinstance(store, Derived)):
        return 1
    return store.dtype.itemsize if isinstance(store, Derived) else (1 + store.dtype.itemsize) / 2


def _sweep(store: Store, resources: Resources, size: int, summary: int) -> Sweep:
    tasks = task_count(store, store.grid, resources, summary)
    return Sweep(store.grid, tasks, min(resources.threads, tasks), size)


def _reading_bytes(store: Store, size: int) -> int:
    assert store.sparsity is not None
    return store.footprint((size,)) + _WORKING_BYTES * store.sparsity.slab(size)
