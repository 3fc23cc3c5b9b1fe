"""How to read a matrix so that a pass over it fits the budget: box sizes, threads, and whether to copy it first."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bigpca.engine import Resources, Sweep
from bigpca.errors import BudgetError, size_text
from bigpca.matrix import Matrix, Tiler
from bigpca.stores import Computed, Grid, Kept, Scratch, Store

MB = 2**20
_SMALL = 500_000  # Elements, below which threads cost more than they gain.
_SHRINKS = (1, 2, 4, 16, 64)
_RETAINED = 32 * MB  # The allocator keeps freed buffers up to this size.


class Demand(NamedTuple):
    """The memory, in bytes, that a job needs besides that for reading."""

    by_rows: bool  # Tiles hold whole observations; otherwise whole features.
    precision: str
    passes: int = 1
    summary: int = 0  # One task's partial result in the first pass.
    accumulating: int = 0  # What each task holds besides, as it makes that.
    per_entry: int = 0  # For each observation or feature in a tile.
    throughout: int = 0
    outputs: int = 0  # While the last pass runs.
    serial: int = 0  # Between and after the passes.


class Route(NamedTuple):
    """One way to read a matrix. With ``copy``, ``copy_sweep`` first fills such a store, and ``sweep`` reads that."""

    tiler: Tiler
    sweep: Sweep
    copy: type[Kept] | type[Scratch] | None
    copy_sweep: Sweep | None
    peak: int
    keeps: bool = False  # Without a copy beforehand, the first pass keeps what it reads.


def find_route(matrix: Matrix, demand: Demand, resources: Resources) -> Route:
    """The fastest route that fits the budget, or an error that says what budget would do."""
    least = math.inf
    for route in _routes(matrix, demand, resources):
        if route.peak <= resources.memory:
            return route
        least = min(least, route.peak)
    n, p = matrix.shape
    chunk = matrix.store.size_of(matrix.store.grid.largest)
    remedies = ["ask for fewer components", "take a subset"]
    remedies += [f"store the data in chunks smaller than {size_text(chunk)}"] if 8 * chunk > least else []
    remedies += ["give each worker fewer threads"] if resources.workers and resources.threads > 1 else []
    raise BudgetError(
        f"This job on {n:,} observations by {p:,} features needs {size_text(least)} of memory, and the budget is "
        f'{size_text(resources.memory)}. Set memory="{size_text(least)}" or more, or {", or ".join(remedies)}.',
        int(least),
    )


def best_route(matrix: Matrix, demands: Sequence[Demand], resources: Resources) -> Route:
    """For a job that can be done in several ways: the route that best suits how the matrix is stored."""
    routes, refusals = [], []
    for demand in demands:
        try:
            routes.append(find_route(matrix, demand, resources))
        except BudgetError as error:
            refusals.append(error)
    if not routes:
        raise min(refusals, key=lambda error: error.needed)
    return min(routes, key=lambda route: (route.copy is Scratch, route.copy is Kept, -route.sweep.threads))


def _routes(matrix: Matrix, demand: Demand, resources: Resources) -> Iterator[Route]:
    """Every route, best first. A copy on disk is the last resort, because it takes as much room as the data."""
    store = matrix.store
    # A cluster's workers use all their threads, whatever the plan says.
    most = 1 if resources.shared and math.prod(store.shape) < _SMALL else resources.threads
    counts = sorted({max(1, int(most * 0.75**i)) for i in range(30)}, reverse=True) if resources.shared else [most]
    for on_disk in (False, True):
        for threads in counts:
            using = resources._replace(threads=threads)
            for copy in [Scratch] if on_disk else _in_memory(matrix, demand, using):
                for shrink in _SHRINKS:
                    route = _route(matrix, demand, using, copy, shrink)
                    if copy is None and _worth_keeping(store, demand, resources) and not isinstance(store, Computed):
                        yield route._replace(keeps=True, peak=route.peak + store.size_of(store.shape))
                    yield route


def _in_memory(matrix: Matrix, demand: Demand, resources: Resources) -> list[type[Kept] | None]:
    """Whether to try copying the matrix into memory before reading it as it is, after, or not at all."""
    store = matrix.store
    if not resources.shared or (store.resident and not isinstance(store, Computed)):
        return [None]
    across = (matrix.features if demand.by_rows else matrix.observations).axes
    # Chunks that run across the tiles join into a few huge boxes, which leave threads idle.
    crosswise = store.grid.joined(across).n_boxes < min(resources.threads, store.grid.n_boxes)
    first = crosswise or (isinstance(store, Computed) and _worth_keeping(store, demand, resources))
    return [Kept, None] if first else [None, Kept]


def _worth_keeping(store: Store, demand: Demand, resources: Resources) -> bool:
    """Small data is kept even for one pass, in case a more accurate method has to follow."""
    return resources.shared and not store.resident and (demand.passes > 1 or store.size_of(store.shape) < 64 * MB)


def _route(
    matrix: Matrix, demand: Demand, resources: Resources, copy: type[Kept] | type[Scratch] | None, shrink: int
) -> Route:
    store, copy_sweep, copying = matrix.store, None, 0
    if copy is not None:
        copy_sweep, slab = _sweep(
            store, store.grid, 4 * MB // store.dtype.itemsize // shrink, True, 0, resources, shrink
        )
        copying = copy_sweep.threads * (store.footprint(slab) + (store.size_of(slab) if copy is Scratch else 0))
        store = copy(copy_sweep.grid, store.dtype)

    tiler = Tiler(matrix.observations, matrix.features, demand.by_rows, 0, np.dtype(demand.precision))
    width, stored_width = tiler.across.size, math.prod(tiler.across.shape)
    # Long enough for BLAS to reach its speed, and in cache if the matrix is narrow enough.
    length = min(max(2048, MB // (width * tiler.dtype.itemsize)), 8192)
    largest = max(32 * MB, demand.summary // 4) // max(tiler.dtype.itemsize, store.dtype.itemsize)
    length = max(1, min(length, largest // width) // shrink)
    band = min(length * stored_width, largest // shrink)
    grid = store.grid.joined(tiler.across.axes)
    sweep, slab = _sweep(store, grid, band, 0 in tiler.along.axes, demand.summary, resources, shrink)
    tiler = tiler._replace(length=min(length, math.prod(slab) // stored_width))

    reading = store.footprint(slab) + tiler.length * (width * tiler.dtype.itemsize + demand.per_entry)
    reading += store.size_of(slab) if len(slab) > 2 else 0  # Flattening a field may copy it.
    subsets = [side.chosen for side in (tiler.along, tiler.across) if side.chosen is not None]
    reading += len(subsets) * tiler.length * stored_width * store.dtype.itemsize
    reading += 40 * math.prod(slab) // stored_width if tiler.along.chosen is not None or len(slab) > 2 else 0

    summaries = _summaries_alive(sweep, resources) * demand.summary + sweep.threads * demand.accumulating
    lingering = sweep.threads * min(reading, _RETAINED)
    busiest = max(copying, sweep.threads * reading + max(summaries, demand.outputs), lingering + demand.serial)
    kept = store.size_of(store.shape) if copy is Kept else 0
    fixed = matrix.held + sum(subset.nbytes for subset in subsets) + demand.throughout
    # BLAS packs its operands into buffers of its own, and the graph and the allocator have overheads.
    overhead = 4 * MB + sweep.threads * min(MB + 3000 * width, 24 * MB) + busiest // 16 + _graph_bytes(matrix.store)
    return Route(tiler, sweep, copy, copy_sweep, kept + fixed + busiest + overhead)


def _sweep(
    store: Store, grid: Grid, band: int, may_stream: bool, summary: int, resources: Resources, shrink: int
) -> tuple[Sweep, tuple[int, ...]]:
    """Group chunks into boxes and boxes into tasks. Returns also the shape of what a task reads at once."""
    lanes, computed = resources.threads * max(resources.workers, 1), isinstance(store, Computed)
    elements = band * max(1, _box_bytes(store, summary) // shrink // store.dtype.itemsize // max(band, 1))
    grid = grid.grown(min(elements, -(-math.prod(grid.shape) // lanes)))
    # Spare tasks let a cluster balance its load and show progress.
    tasks = (
        grid.n_boxes if computed else min(grid.n_boxes, lanes * (4 if resources.workers and summary < 64 * MB else 1))
    )
    slab, rows = grid.largest, None
    if may_stream and store.streams(slab):
        rows = min(slab[0], max(1, band // math.prod(slab[1:])))
        slab = (rows, *slab[1:])
    return Sweep(grid, tasks, min(resources.threads, tasks), rows), slab


def _box_bytes(store: Store, summary: int) -> int:
    """How much to read at once, where the budget allows."""
    if isinstance(store, Computed):  # A task has a single box, which must be worth the summary that is made of it.
        return max(32 * MB, 4 * summary)
    if isinstance(store, Scratch):  # A box is gathered from many short runs; a larger one has longer runs.
        return 32 * MB
    return 0 if store.resident else 8 * MB


def _summaries_alive(sweep: Sweep, resources: Resources) -> int:
    """One for each running task, one waiting at each level of the merge tree, and those that merging makes."""
    if sweep.tasks == 1:
        return 1
    waiting = math.ceil(math.log2(sweep.tasks)) * (sweep.threads if resources.workers else 1)
    return min(sweep.tasks, sweep.threads + waiting) + max(2, sweep.threads)


def _graph_bytes(store: Store) -> int:
    return 4000 * store.grid.n_boxes if isinstance(store, Computed) else 0
