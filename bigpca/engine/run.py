"""Run passes on the active scheduler, with a progress bar."""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

import dask.local
import dask.threaded
from dask.task_spec import Task, TaskRef
from rich.console import Console
from rich.progress import Progress

from bigpca.engine.graph import Graph, Sweep, Work, add_merge_tree, map_graph
from bigpca.engine.resources import Resources, active_client, active_scheduler
from bigpca.stores import Box, Slab, Store, extent

Summary = TypeVar("Summary")
_LONG_WORK = 20_000_000  # Elements; a smaller pass is over before a bar could be read.


class Engine:
    """Folds over stores. With ``progress=None``, long passes show a bar on a terminal or in a notebook."""

    def __init__(self, resources: Resources, progress: bool | None) -> None:
        self.resources, self.progress = resources, progress

    def fold(
        self,
        store: Store,
        sweep: Sweep,
        boxes: Sequence[Box],
        function: Callable[[Iterator[Slab]], Summary],
        label: str | None,
    ) -> Summary:
        """Summarise each task's slabs with ``function``, and combine the summaries, in order, by their ``merge``."""
        groups = sweep.deal(boxes)
        sizes = [sum(math.prod(extent(box)) for box in group) for group in groups]
        with self._bar(label, sum(sizes)) as advance:
            if self.resources.shared:
                threads = min(sweep.threads, len(groups))
                work = Work(function, sweep.slab_size, alone=threads == 1)
                return _run_here(store, groups, work, threads, advance)
            graph, keys = map_graph(store, groups, Work(function, sweep.slab_size, alone=False))
            root = add_merge_tree(graph, keys)
            if (client := active_client()) is None:
                return active_scheduler()(graph, root)
            return _run_on_cluster(client, graph, root, dict(zip(keys, sizes, strict=True)), advance)

    @contextmanager
    def _bar(self, label: str | None, total: int) -> Iterator[Callable[[int], None]]:
        wanted = total >= _LONG_WORK if self.progress is None else self.progress
        console = Console(stderr=True) if wanted and label else None
        if console is None or not (self.progress or console.is_terminal or console.is_jupyter):
            yield lambda size: None
            return
        with Progress(console=console, redirect_stdout=False) as bar:
            task = bar.add_task(f"{label:<12}", total=total)
            yield lambda size: bar.advance(task, size)
            bar.update(task, completed=total)


def _run_here(
    store: Store, groups: Sequence[Sequence[Box]], work: Work, threads: int, advance: Callable[[int], None]
) -> Any:
    stopped = threading.Event()

    def on_slab(size: int) -> None:
        if stopped.is_set():
            raise CancelledError
        advance(size)

    graph, keys = map_graph(store, groups, work._replace(on_slab=on_slab))
    root = add_merge_tree(graph, keys)
    if threads == 1:
        return dask.local.get_sync(graph, root)
    with ThreadPoolExecutor(threads, thread_name_prefix="bigpca") as pool:
        try:
            return dask.threaded.get(graph, root, pool=pool)
        finally:
            stopped.set()  # After an error or Ctrl-C, the other tasks end at their next slab.


def _run_on_cluster(
    client: Any, graph: Graph, root: Hashable, sizes: dict[Hashable, int], advance: Callable[[int], None]
) -> Any:
    from distributed import as_completed

    # Waiting on the tasks themselves would keep every partial summary in memory.
    markers = {(f"done-{key[0]}", key[1]): key for key in sizes}  # type: ignore[index]
    for marker, key in markers.items():
        graph[marker] = Task(marker, bool, Task(None, id, TaskRef(key)))
    result, *done = client.get(graph, [root, *markers], sync=False)
    try:
        for future in as_completed(done, loop=client.loop):
            if future.status != "finished":
                future.result()
            advance(sizes[markers[future.key]])
        return result.result()
    finally:
        client.cancel([result, *done])
