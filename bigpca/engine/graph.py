"""Graphs that apply one function to every slab of a store."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
from dask.task_spec import DataNode, List, Task, TaskRef

from bigpca.blocks import Array
from bigpca.engine.allocator import reusing_buffers
from bigpca.engine.blas import one_blas_thread
from bigpca.errors import BigPCAError
from bigpca.libraries import da
from bigpca.stores import Box, Grid, Slab, Store, extent
from bigpca.stores.grid import runs
from bigpca.stores.handles import reusing_files

Graph = dict[Hashable, Any]


class Sweep(NamedTuple):
    """How one pass cuts a store: into the boxes of ``grid``, dealt in order to ``tasks`` tasks."""

    grid: Grid
    tasks: int
    threads: int  # Tasks at once, in each process.
    slab_size: int | None  # Rows or sparse entries to read at a time, where the store can stream a box.
    light: bool = False  # The workers' sums are few and small enough to go straight to the client.

    def deal(self, boxes: Sequence[Box]) -> list[Sequence[Box]]:
        tasks = min(self.tasks, len(boxes))
        return [boxes[a:b] for a, b in pairwise(-(-len(boxes) * task // tasks) for task in range(tasks + 1))]


class Work(NamedTuple):
    """What every task of a pass does. It is one node of the graph, so its operands reach each worker once."""

    function: Callable[[Iterator[Slab]], Any]
    slab_size: int | None
    alone: bool  # With no other task beside it, a task may let BLAS use every core.
    on_slab: Callable[[int], None] | None = None

    def __call__(self, store: Store, boxes: Iterable[Box]) -> Any:
        # Overflow is found afterwards, from the summaries, and reported once.
        with (
            nullcontext() if self.alone else one_blas_thread(),
            reusing_buffers(),
            np.errstate(all="ignore"),
            reusing_files(),
        ):
            return self.function(self._slabs(store, boxes))

    def _slabs(self, store: Store, boxes: Iterable[Box]) -> Iterator[Slab]:
        for box in runs(boxes) if store.continuous and self.slab_size else boxes:
            for slab in store.slabs(box, self.slab_size):
                size = math.prod(extent(slab.box))
                yield slab
                del slab  # Or it would stay in memory while the next is read.
                if self.on_slab:
                    self.on_slab(size)


def map_graph(store: Store, groups: Sequence[Sequence[Box]], work: Work) -> tuple[Graph, list[Hashable]]:
    """A task for each group of boxes, and the keys of those tasks."""
    name = f"bigpca-{uuid.uuid4().hex}"
    keys: list[Hashable] = [(name, task, 0) for task in range(len(groups))]
    graph: Graph = {f"work-{name}": DataNode(f"work-{name}", work)}
    graph[f"store-{name}"] = DataNode(f"store-{name}", store)
    for array in store.dask_arrays:
        graph |= _block_graph(array)
    for key, boxes in zip(keys, groups, strict=True):
        source: Any = TaskRef(f"store-{name}")
        if store.dask_arrays:
            (box,) = boxes
            source = Task(None, _bound, source, DataNode(None, box), List(*map(TaskRef, store.keys(box))))
        graph[key] = Task(key, Work.__call__, TaskRef(f"work-{name}"), source, DataNode(None, boxes))
    return graph, keys


def shares(keys: Sequence[Any], parts: int) -> list[Sequence[Any]]:
    """Neighbouring keys in so many runs of about one length, some of which may be empty."""
    return [keys[a:b] for a, b in pairwise(len(keys) * part // parts for part in range(parts + 1))]


def in_pairs(leaves: Sequence[Any], join: Callable[[Any, Any], Any]) -> Any:
    """Join neighbours until one is left. The tree is fixed, so that the same call gives the same bits."""
    return leaves[0] if len(leaves) == 1 else join(*(in_pairs(half, join) for half in shares(leaves, 2)))


def add_merge_trees(graph: Graph, keys: Sequence[Hashable], workers: int = 1, roots: int = 1) -> list[Hashable]:
    """Merge each worker's share first, and then those sums, until one or two roots are left."""

    def add_merge(left: Hashable, right: Hashable) -> Hashable:
        key = (f"merge-{keys[0][0]}", len(graph))  # type: ignore[index]
        graph[key] = Task(key, merge, TaskRef(left), TaskRef(right))
        return key

    tops = [in_pairs(share, add_merge) for share in shares(keys, workers) if share]
    return [in_pairs(share, add_merge) for share in shares(tops, roots) if share]


def lazy_rows(
    store: Store,
    groups: Sequence[Sequence[Box]],
    function: Callable[[Iterator[Slab]], Array],
    slab_size: int | None,
    chunks: tuple[tuple[int, ...], ...],
    dtype: Any,
) -> da.Array:
    """A Dask array whose blocks of rows are what the function makes of each group of boxes."""
    graph, keys = map_graph(store, groups, Work(function, slab_size, alone=False))
    return da.Array(graph, keys[0][0], chunks, meta=np.empty((0, 0), dtype))  # type: ignore[index]


def _bound(store: Store, box: Box, blocks: Sequence[Any]) -> Store:
    return store.bound(box, iter(blocks))


def merge(left: Any, right: Any) -> Any:
    # Otherwise the number of BLAS threads, and so the bits, would depend on what else is running.
    with one_blas_thread(), np.errstate(all="ignore"):
        return right if left is None else left.merge(right)


def _block_graph(array: da.Array) -> Graph:
    graph = dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
    for key, task in graph.items():
        if type(task) is Task:  # The scheduler knows some by their class, such as the barrier of a rechunking.
            needs = list(task.dependencies)
            graph[key] = Task(key, _UserTask(task, needs), *map(TaskRef, needs))
    return graph


class _UserTask:
    """A task of the user's own Dask array, whose failure is reported as bad input."""

    def __init__(self, task: Task, needs: list[Hashable]) -> None:
        self.task, self.needs = task, needs

    def __call__(self, *values: Any) -> Any:
        try:
            return self.task(dict(zip(self.needs, values, strict=True)))
        except (MemoryError, BigPCAError):
            raise
        except Exception as error:
            if type(error).__module__.startswith("distributed."):  # Such as a request to be run again.
                raise
            key = self.task.key
            block = f"chunk {key[1:]}" if isinstance(key, tuple) else "a chunk"
            raise BigPCAError(
                f"Cannot compute {block} of the Dask array ({dask.utils.key_split(key)}): {error!r}. If it comes "
                "from a file that is damaged or was cut short, copy or write that again."
            ) from error
