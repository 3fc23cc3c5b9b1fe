"""What the active Dask scheduler has to offer: processes, threads and memory."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.local
import dask.threaded
import psutil
from dask.base import get_scheduler
from dask.system import CPU_COUNT

from bigpca.blocks.compiling import load_compiler
from bigpca.engine.cluster import ask_workers
from bigpca.errors import BigPCAError
from bigpca.version import __version__

_DEFAULT_SHARE = 0.5
# Shares of its limit: a Dask worker starts no task above the first, and is killed a little above the second.
_PAUSE, _CEILING = 0.8, 0.9
_WAIT_FOR_WORKERS = 600  # Seconds; a batch queue may take minutes to start the first.


class Resources(NamedTuple):
    """``memory`` is the budget of each process, and ``threads`` the most tasks that one runs at once."""

    memory: int
    threads: int
    workers: int = 0  # Processes besides the caller's; with none, tasks share its memory.
    worker_bound: bool = False  # The budget comes from the workers' memory limits.
    can_keep: bool = False  # The workers are those of a ``distributed`` cluster, and can hold blocks.
    rounds: int = 1  # Each pass is cut into so many, to be checkpointed.

    @property
    def shared(self) -> bool:
        return not self.workers


def active_scheduler() -> Any:
    """Dask's function that runs graphs. Asking Dask imports ``distributed``, so that is done only if one is set."""
    return get_scheduler() if dask.config.get("scheduler", None) else dask.threaded.get


def active_client() -> Any:
    """The ``distributed.Client`` that Dask would use, if any."""
    owner = getattr(active_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def find_resources(memory: int | None) -> Resources:
    scheduler, client = active_scheduler(), active_client()
    available, threads, *_ = local_resources(None)
    if client is not None:
        return _cluster_resources(client, memory, available)
    if scheduler is dask.threaded.get:
        return Resources(memory or available, threads)
    if scheduler is dask.local.get_sync:
        return Resources(memory or available, 1)
    return Resources(memory or available // threads, 1, workers=threads)


def local_resources(memory: int | None) -> Resources:
    return Resources(memory or _own_budget(), dask.config.get("num_workers", None) or CPU_COUNT)


def _cluster_resources(client: Any, memory: int | None, available: int) -> Resources:
    try:
        client.wait_for_workers(1, timeout=_WAIT_FOR_WORKERS)
    except TimeoutError as error:
        raise BigPCAError(
            f"The Dask scheduler has had no workers for {_WAIT_FOR_WORKERS} seconds. Start some, or close the client."
        ) from error
    workers = client.scheduler_info(n_workers=-1)["workers"]
    threads: Counter[str] = Counter()
    for address, worker in workers.items():
        threads["" if address.startswith("inproc:") else address] += worker["nthreads"]
    answers = ask_workers(client, _ready)
    if others := {address: version for address, (version, _) in answers.items() if version != __version__}:
        address, version = next(iter(others.items()))
        raise BigPCAError(
            f"The worker at {address} has bigpca {version}, and this process {__version__}. Install one on all."
        )
    resident = {address: size for address, (_, size) in answers.items()}
    limits = {address: worker["memory_limit"] for address, worker in workers.items() if worker["memory_limit"]}
    wanted = memory or min([available, *(int(_DEFAULT_SHARE * limit) for limit in limits.values())])
    own = (address for address in limits if address in resident and not address.startswith("inproc:"))
    room = min((_room(limits[address], resident[address]) for address in own), default=wanted)
    return Resources(
        min(wanted, room), max(threads.values(), default=1), len(threads) or 1, room < wanted, can_keep=True
    )


def _room(limit: int, resident: int) -> int:
    return int(_CEILING * limit - resident) if resident < _PAUSE * limit else 0


def _ready() -> tuple[str, int]:
    """A worker's version, and its memory once it has imported what tasks need, which may be most of its limit."""
    for name in ("bigpca.passes", "zarr"):
        import_module(name)
    load_compiler()
    return __version__, psutil.Process().memory_info().rss


def _own_budget() -> int:
    machine = psutil.virtual_memory()
    return int(min(_DEFAULT_SHARE * min([machine.total, *_cgroup_limits(), *_slurm_limits()]), 0.8 * machine.available))


def _slurm_limits() -> Iterator[int]:
    def number(name: str) -> int:
        text = os.environ.get(f"SLURM_{name}", "")
        return int(text) if text.isdigit() else 0

    if mebibytes := number("MEM_PER_NODE") or number("MEM_PER_CPU") * (number("CPUS_ON_NODE") or 1):
        yield mebibytes * 2**20


def _cgroup_limits(membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> Iterator[int]:
    """The memory limits of this process's control group and of those above it, in either version of cgroups."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents) if controller in ("", "memory") else ():
            with suppress(OSError, ValueError):  # No such file, or "max".
                yield int(
                    (root / controller / folder / ("memory.limit_in_bytes" if controller else "memory.max")).read_text()
                )
