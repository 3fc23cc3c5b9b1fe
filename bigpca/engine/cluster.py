"""Run graphs on a ``distributed`` cluster, and say what is wrong with one."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef

from bigpca.engine.graph import Graph, shares
from bigpca.errors import BigPCAError, listing
from bigpca.paths import is_remote

_IMPORTING = re.compile("ImportError|ModuleNotFoundError|deserialization of the task graph")


def placed(client: Any, graph: Graph, keys: Sequence[Hashable]) -> HighLevelGraph:
    """The graph, with neighbouring tasks dealt to one worker, so that they merge before they cross the network.

    That is only a preference: idle workers, and those that join, take tasks over.
    """
    workers = sorted(client.nthreads())
    home = {
        key: worker for worker, share in zip(workers, shares(keys, len(workers) or 1), strict=False) for key in share
    }
    rest = MaterializedLayer({key: task for key, task in graph.items() if key not in home})
    wishes = {"workers": home.get, "allow_other_workers": True}
    tasks = MaterializedLayer({key: graph[key] for key in home}, annotations=wishes)
    return HighLevelGraph({"rest": rest, "placed": tasks}, {"rest": set(), "placed": {"rest"}})


def run(
    client: Any,
    graph: Graph,
    roots: list[Hashable],
    sizes: dict[Hashable, int],
    place: bool,
    advance: Callable[[int], None] | None,
) -> Any:
    """Tasks that need no Dask array are ours to ``place``. ``advance`` is told the size of each task that ends."""
    from distributed import Scheduler, as_completed

    # Waiting on the tasks themselves would keep every partial summary in memory.
    markers = {(f"done-{key[0]}", key[1]): key for key in sizes} if advance else {}  # type: ignore[index]
    for marker, key in markers.items():
        graph[marker] = Task(marker, bool, Task(None, id, TaskRef(key)))
    futures = client.get(placed(client, graph, list(sizes)) if place else graph, [*roots, *markers], sync=False)
    try:
        with reporting():
            for future in as_completed(futures[len(roots) :], loop=client.loop) if advance else ():
                if future.status != "finished":
                    future.result()
                advance(sizes[markers[future.key]])  # type: ignore[misc]
            # A scheduler in this process can reach the workers, and so can the client.
            beside = isinstance(getattr(client.cluster, "scheduler", None), Scheduler)
            return client.gather(futures[: len(roots)], direct=beside or None)
    finally:
        for future in futures:
            future.release()


@contextmanager
def reporting() -> Iterator[None]:
    from distributed import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise BigPCAError(
            f"Several workers died on one task, the last at {error.last_worker.address}. See its log: if it ran out "
            "of memory, lower memory=; if it lacks bigpca, install that on every worker."
        ) from error
    except Exception as error:
        if not _IMPORTING.search(repr(error)):
            raise
        raise BigPCAError(
            f"The scheduler or a worker cannot import what the job needs: {str(error).splitlines()[0]} "
            "Install the same packages, bigpca among them, on the scheduler and on every worker."
        ) from error


def ask_workers(client: Any, question: Callable[..., Any], *arguments: Any, workers: Any = None) -> dict[str, Any]:
    """The answer of each worker, or of those named. Those that leave meanwhile give none."""
    answers = client.run(question, *arguments, workers=workers, on_error="return")
    for address, answer in answers.items():
        if isinstance(answer, Exception) and _IMPORTING.search(repr(answer)):  # Dask may have wrapped it.
            raise BigPCAError(f"The worker at {address} cannot import bigpca: {answer}. Install it on every worker.")
        if isinstance(answer, Exception) and not isinstance(answer, OSError):
            raise answer
    return {address: answer for address, answer in answers.items() if not isinstance(answer, OSError)}


def check_seen(client: Any, paths: Sequence[Path], remedy: str) -> None:
    if local := [path for path in paths if not is_remote(path) and path.exists()]:
        unseen = {address: names for address, names in ask_workers(client, _unseen, local).items() if names}
        if unseen:
            name = next(iter(unseen.values()))[0]
            raise BigPCAError(f"{name} cannot be seen by the workers at {listing(unseen, most=3)}. {remedy}.")


def _unseen(paths: Sequence[Path]) -> list[str]:
    return [str(path) for path in paths if not path.exists()]
