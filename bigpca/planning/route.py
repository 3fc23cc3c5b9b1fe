"""One way to read a matrix: its boxes, tasks and tiles, and the memory that they take."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bigpca.engine import Resources, Sweep
from bigpca.matrix import Derived, Matrix, Tiler
from bigpca.planning.demand import MANY_PASSES, MB, Demand
from bigpca.planning.usage import Usage
from bigpca.stores import Grid, Kept, OnWorkers, Scratch, Stash, Store

Copy = type[Kept] | type[Scratch] | type[Stash] | type[OnWorkers] | None

_RETAINED = 32 * MB  # The allocator keeps freed buffers up to this size.
_BASE = 6 * MB  # Threads' stacks, library code used for the first time, small objects.
_BLAS_PER_COLUMN, _BLAS_MOST = 3000, 24 * MB  # BLAS packs a few hundred rows into a buffer of its own.
_DASK_PER_CHUNK = 4000  # The graph, and the scheduler's state.
_BYTES_A_SECOND = 10**9
# Bytes of all the workers' sums, and of one worker's data. A longer pass does not feel the scheduler.
_LIGHT_SUMS, _LIGHT_SHARE = 24 * MB, 4 * 10**9
_INDEX_PER_ENTRY = 40  # Working out where a slab's entries lie in a subset or a field.


class Route(NamedTuple):
    """With ``copy``, ``copy_sweep`` first fills such a store, and ``sweep`` reads that."""

    tiler: Tiler
    sweep: Sweep
    copy: Copy
    copy_sweep: Sweep | None
    usage: Usage
    kept: Usage = Usage()  # The part of that that is a copy in memory.
    turns: bool = False  # A stash has its lines along the other side.


def make_route(
    matrix: Matrix, demand: Demand, resources: Resources, copy: type[Kept | Scratch] | None, shrink: int
) -> Route:
    """``shrink`` divides the sizes of tiles and boxes, which are otherwise the fastest."""
    store, copy_sweep, copying = matrix.store, None, 0
    if copy is not None:
        band = 4 * MB // store.dtype.itemsize // shrink
        copy_sweep, slab = _sweep(store, store.grid, band, resources, shrink, may_stream=True, summary=0)
        copying = copy_sweep.threads * (store.footprint(slab) + (store.size_of(slab) if copy is Scratch else 0))
        store = copy(copy_sweep.grid, store.dtype)

    tiler = Tiler(matrix.observations, matrix.features, demand.by_rows, 0, np.dtype(demand.precision))
    width, stored_width = tiler.across.size, math.prod(tiler.across.shape)
    # Long enough for BLAS to reach its speed, and in cache if the matrix is narrow enough.
    length = min(max(2048, MB // (width * tiler.dtype.itemsize)), 8192)
    largest = max(32 * MB, demand.summary // 4) // max(tiler.dtype.itemsize, store.dtype.itemsize)
    length = max(1, min(length, largest // width) // shrink)
    band, grid = min(length * stored_width, largest // shrink), store.grid.joined(tiler.across.axes)
    sweep, slab = _sweep(store, grid, band, resources, shrink, 0 in tiler.along.axes, demand.summary)
    tiler = tiler._replace(length=min(length, math.prod(slab) // stored_width))

    reading = _reading_bytes(store, slab, tiler) + tiler.length * (demand.per_entry + demand.tile_copies * 8 * width)
    peak = peak_bytes(
        matrix, demand, resources, sweep, reading, copying, min(MB + _BLAS_PER_COLUMN * width, _BLAS_MOST)
    )
    kept = store.nbytes if copy is Kept else 0
    return Route(tiler, sweep, copy, copy_sweep, peak.plus(kept), Usage(kept, kept))


def peak_bytes(
    matrix: Matrix, demand: Demand, resources: Resources, sweep: Sweep, reading: int, copying: int, blas: int
) -> Usage:
    """The peak besides any copy. ``reading`` and ``blas`` are for one task, and ``copying`` for all."""
    rounds = resources.rounds > 1  # The sum so far is held besides, and each round's rows come back to be saved.
    first_pass = (
        _summaries_alive(sweep, resources) + 2 * rounds
    ) * demand.summary + sweep.threads * demand.accumulating
    busiest = max(
        copying,
        sweep.threads * reading
        + max(first_pass + demand.iterating, demand.outputs + rounds * min(demand.outputs, resources.memory // 4)),
        sweep.threads * min(reading, _RETAINED) + demand.serial,
    )
    fragmentation = busiest // 8
    held, blas = _held_bytes(matrix) + demand.throughout, sweep.threads * blas

    # Buffers are allowed for at their largest, and all at once. These shares of that are measured.
    buffers = max(copying, sweep.threads * reading)
    buffers = min(
        buffers,
        5 * MB * sweep.threads
        + int(buffers * (0.18 if matrix.sparsity and not isinstance(matrix.store, Derived) else 0.42)),
    )
    sums = sweep.threads * (demand.summary + demand.accumulating) + demand.iterating
    stages = sorted([sums // 2 if demand.iterating else sums, max(demand.outputs, demand.serial)])
    likely = held - matrix.spare + blas // 2 + buffers + stages[1] + stages[0] // 2
    return Usage().plus(_BASE + held + blas + busiest + fragmentation, likely)


def kept_on_workers(route: Route, matrix: Matrix, demand: Demand, resources: Resources) -> Iterator[Route]:
    """The same route with its slabs kept on the workers, if there are passes enough to gain by that."""
    store, sparsity = matrix.store, matrix.store.sparsity
    selection = sparsity and sparsity.share <= 1 / 3 and demand.passes > 1
    possible = (
        store.keepable and not store.resident and len(route.tiler.along.axes) == 1 and (sparsity or not demand.serves)
    )
    if resources.can_keep and possible and route.copy is None and (demand.passes >= MANY_PASSES or selection):
        # Shares are uneven, and grow when a worker dies. Past this, Dask spills them to disk.
        size = int(1.25 * store.nbytes * (min(1, 2 * sparsity.share) if sparsity else 1)) // resources.workers
        if size <= demand.most_kept:
            light = (
                demand.summary * resources.workers <= _LIGHT_SUMS and store.nbytes <= _LIGHT_SHARE * resources.workers
            )
            sweep = route.sweep._replace(light=light)
            kept = Usage(size, size * (2 if sparsity else 4) // 5)
            yield route._replace(
                sweep=sweep, copy=OnWorkers, copy_sweep=route.sweep, usage=route.usage.plus(*kept), kept=kept
            )


def task_count(store: Store, grid: Grid, resources: Resources, summary: int) -> int:
    """Spare tasks let a cluster balance its load and show progress, in a pass long enough to pay for them."""
    lanes, seconds = resources.threads * max(resources.workers, 1), store.nbytes / _BYTES_A_SECOND
    spare = min(4, max(1, int(seconds / lanes))) if resources.workers and summary < 64 * MB else 1
    return grid.n_boxes if store.dask_arrays else min(grid.n_boxes, spare * lanes)


def _sweep(
    store: Store, grid: Grid, band: int, resources: Resources, shrink: int, may_stream: bool, summary: int
) -> tuple[Sweep, tuple[int, ...]]:
    """Group chunks into boxes of whole bands (a tile's worth of elements), and boxes into tasks.

    Returns also the shape of the slab that a task reads at once.
    """
    lanes = resources.threads * max(resources.workers, 1) * resources.rounds
    elements = band * max(1, _box_bytes(store, summary) // shrink // store.dtype.itemsize // max(band, 1))
    grid = grid if store.continuous else grid.grown(min(elements, -(-math.prod(grid.shape) // lanes)))
    tasks = task_count(store, grid, resources, summary)
    slab, rows = store.shape if store.continuous and not store.dask_arrays else grid.largest, None
    if may_stream and store.streams(slab):
        rows = min(slab[0], max(1, band // math.prod(slab[1:])))
        slab = (rows, *slab[1:])
    return Sweep(grid, tasks, min(resources.threads, tasks), rows), slab


def _box_bytes(store: Store, summary: int) -> int:
    """How much to read at once, where the budget allows."""
    if store.dask_arrays:  # A task has a single box, which must be worth the summary that is made of it.
        return max(32 * MB, 4 * summary)
    if isinstance(store, Scratch):  # A box is gathered from many short runs; a larger one has longer runs.
        return 32 * MB
    return 0 if store.resident else 8 * MB


def _reading_bytes(store: Store, slab: tuple[int, ...], tiler: Tiler) -> int:
    """What one task holds to turn slabs into tiles."""
    field, stored_width = len(slab) > 2, math.prod(tiler.across.shape)
    tile = tiler.length * tiler.across.size * tiler.dtype.itemsize
    flattened = store.size_of(slab) if field else 0
    subsets = sum(side.chosen is not None for side in (tiler.along, tiler.across))
    taken = subsets * store.size_of((tiler.length, stored_width))
    indices = _INDEX_PER_ENTRY * math.prod(slab) // stored_width if field or tiler.along.chosen is not None else 0
    return store.footprint(slab) + tile + flattened + taken + indices


def _summaries_alive(sweep: Sweep, resources: Resources) -> int:
    """One for each running task, one waiting at each level of the merge tree, and those that merging makes."""
    if sweep.tasks == 1:
        return 1
    waiting = math.ceil(math.log2(sweep.tasks)) * (sweep.threads if resources.workers else 1)
    return min(sweep.tasks, sweep.threads + waiting) + max(2, sweep.threads)


def _held_bytes(matrix: Matrix) -> int:
    subsets = sum(side.chosen.nbytes for side in (matrix.observations, matrix.features) if side.chosen is not None)
    graph = _DASK_PER_CHUNK * sum(array.npartitions for array in matrix.store.dask_arrays)
    return matrix.held + subsets + graph
