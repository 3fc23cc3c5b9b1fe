"""Clocks, fresh processes, clusters and tables."""

import gc
import multiprocessing
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

_ENOUGH = 0.3  # Seconds, for which a quick call is repeated.
_LONG = 5.0  # Seconds, after which one is not.


class Settings(NamedTuple):
    folder: Path
    pattern: str
    seed: int
    repeats: int
    quick: bool
    store: Path | None

    def wants(self, row: str) -> bool:
        return bool(re.search(self.pattern, row))


class Run(NamedTuple):
    seconds: float
    megabytes: float
    outcome: Any


def best(call: Callable[[], object], repeats: int) -> float:
    times: list[float] = []
    while sum(times) < _ENOUGH or (len(times) < repeats and sum(times) < _LONG):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def _resident(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def measured(call: Callable[[], object], warm_up: Callable[[], object]) -> Run:
    """The time of one call, and how far it raised the resident memory."""
    warm_up()
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = _resident("VmRSS"), time.perf_counter()
    outcome = call()
    return Run(time.perf_counter() - start, _resident("VmHWM") - before, outcome)


def afresh(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function in a process of its own, whose heap holds nothing from earlier runs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def python(*arguments: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def cluster(workers: int, threads: int = 1) -> Any:
    from distributed import LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=workers, threads_per_worker=threads, memory_limit="8GB", **loopback)


def heading(*names: str) -> None:
    row(*names)
    print("|---" * len(names) + "|", flush=True)


def row(*cells: object) -> None:
    texts = ("" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)
