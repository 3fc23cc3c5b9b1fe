"""Run passes on the active scheduler, with a progress bar."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, reduce
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import dask.local
import dask.threaded
import numpy as np

from bigpca.engine import cluster
from bigpca.engine.checkpoint import Checkpoint
from bigpca.engine.graph import Sweep, Work, add_merge_trees, map_graph, merge
from bigpca.engine.resources import Resources, active_client, active_scheduler
from bigpca.engine.shortcut import fold_where_kept
from bigpca.libraries import da
from bigpca.stores import Box, OnWorkers, Slab, Store, extent
from bigpca.stores.folders import Folder
from bigpca.stores.on_workers import Slabs

Summary = TypeVar("Summary")
_LONG_WORK = 20_000_000  # Elements; a smaller pass is over before a bar could be read.


class Engine:
    """Folds over stores. With ``progress=None``, long passes show a bar on a terminal or in a notebook."""

    def __init__(self, resources: Resources, progress: bool | None) -> None:
        self.resources, self.progress = resources, progress
        self.checkpoint: Checkpoint | None = None

    merge = staticmethod(merge)

    def fold(
        self,
        store: Store,
        sweep: Sweep,
        boxes: Sequence[Box],
        function: Callable[[Iterator[Slab]], Summary],
        label: str | None,
        advance: Callable[[int], None] | None = None,
    ) -> Summary:
        """Summarise each task's slabs with ``function``, and combine the summaries, in order, by their ``merge``.

        A fold that is part of a larger pass has no label, and reports to that pass's ``advance``.
        """
        groups = sweep.deal(boxes)
        with self.bar(label, boxes) as own:
            advance = advance or own
            if self.resources.shared:
                threads = min(sweep.threads, len(groups))
                return _run_here(store, groups, Work(function, sweep.slab_size, alone=threads == 1), threads, advance)
            work, client = Work(function, sweep.slab_size, alone=False), active_client()
            if sweep.light and isinstance(store, OnWorkers):
                summary = fold_where_kept(client, store, boxes, work, self.resources.workers)
                if summary is not None:
                    return summary
            graph, keys = map_graph(store, groups, work)
            if client is None:
                return active_scheduler()(graph, *add_merge_trees(graph, keys))
            # The tree follows the plan, not the workers that happen to be left, so that the bits do not change.
            roots = add_merge_trees(graph, keys, self.resources.workers, roots=2)
            sizes = {key: sum(map(_size, group)) for key, group in zip(keys, groups, strict=True)}
            # The last merge is made here, which spares half of the sums a journey.
            return reduce(merge, cluster.run(client, graph, roots, sizes, not store.dask_arrays, advance))

    def keep_on_workers(self, store: Store, sweep: Sweep, groups: Sequence[Sequence[Box]]) -> da.Array:
        """Start reading each group of boxes into a worker's memory. Each block of the array is a `Slabs`."""
        graph, keys = map_graph(store, groups, Work(partial(Slabs, dtype=store.dtype), sweep.slab_size, alone=False))
        client, chunks = active_client(), ((1,) * len(keys), (1,))
        futures = client.get(graph if store.dask_arrays else cluster.placed(client, graph, keys), keys, sync=False)
        return da.Array(dict(zip(keys, futures, strict=True)), keys[0][0], chunks, meta=np.empty((0, 0)))  # type: ignore[index]

    def check_seen(self, paths: Sequence[Path]) -> None:
        """Refuse local paths that some worker cannot see."""
        self._check_seen(paths, "Use a file system that every worker mounts at the same path, or an object store")

    def check_shared(self, folders: Iterable[Folder | None]) -> None:
        """Likewise for temporary copies."""
        remedy = "It is a temporary copy of the data. Set DASK_TEMPORARY_DIRECTORY to a folder that every worker sees"
        self._check_seen([folder.path for folder in folders if folder], remedy)

    def _check_seen(self, paths: Sequence[Path], remedy: str) -> None:
        if not self.resources.shared and (client := active_client()) is not None:
            cluster.check_seen(client, paths, remedy)

    @contextmanager
    def bar(self, label: str | None, boxes: Sequence[Box]) -> Iterator[Callable[[int], None] | None]:
        """Gives a function that takes the elements done, if a bar is shown."""
        total = sum(map(_size, boxes)) if label else 0
        if (console := self._console(total >= _LONG_WORK) if label else None) is None:
            yield None
            return
        from rich.progress import Progress

        with Progress(console=console, redirect_stdout=False) as bar:
            task = bar.add_task(f"{label:<12}", total=total)
            yield lambda size: bar.advance(task, size)
            bar.update(task, completed=total)

    @contextmanager
    def rounds(self, label: str) -> Iterator[Callable[[float], None]]:
        """For a loop of unknown length. Gives a function that takes each round's change."""
        if (console := self._console(long=True)) is None:
            yield lambda change: None
            return
        numbers = count(1)
        with console.status(label) as status:
            yield lambda change: status.update(f"{label}: round {next(numbers)}, change {change:.0e}")

    def _console(self, long: bool) -> Any:
        if not (long if self.progress is None else self.progress):
            return None
        from rich.console import Console

        console = Console(stderr=True)
        return console if self.progress or console.is_terminal or console.is_jupyter else None


def _size(box: Box) -> int:
    return math.prod(extent(box))


def _run_here(
    store: Store, groups: Sequence[Sequence[Box]], work: Work, threads: int, advance: Callable[[int], None] | None
) -> Any:
    stopped = threading.Event()

    def on_slab(size: int) -> None:
        if stopped.is_set():
            raise CancelledError
        if advance:
            advance(size)

    graph, keys = map_graph(store, groups, work._replace(on_slab=on_slab))
    (root,) = add_merge_trees(graph, keys)
    if threads == 1:
        return dask.local.get_sync(graph, root)
    with ThreadPoolExecutor(threads, thread_name_prefix="bigpca") as pool:
        try:
            return dask.threaded.get(graph, root, pool=pool)
        finally:
            stopped.set()  # After an error or Ctrl-C, the other tasks end at their next slab.
