"""Let glibc reuse a task's buffers on a Dask worker.

Dask starts its workers with ``MALLOC_TRIM_THRESHOLD_``, under which every array over 128 kB is mapped afresh, and
touching those pages can take as long as the arithmetic. While a task runs, the thresholds are those that
glibc would reach by itself, which plans allow for.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_TRIM, _MMAP = -1, -3  # mallopt's numbers for the two thresholds.
_WHILE_RUNNING = {_TRIM: 2**26, _MMAP: 2**25}
_lock, _running = threading.Lock(), set[object]()


@cache
def _settings() -> tuple[Any, dict[int, int]] | None:
    """The C library and its thresholds, if the environment has fixed them."""
    trim, mmap = os.environ.get("MALLOC_TRIM_THRESHOLD_", ""), os.environ.get("MALLOC_MMAP_THRESHOLD_", "131072")
    if not (trim.isdigit() and mmap.isdigit() and platform.libc_ver()[0] == "glibc"):
        return None
    return ctypes.CDLL(None), {_TRIM: int(trim), _MMAP: int(mmap)}


@contextmanager
def reusing_buffers() -> Iterator[None]:
    if (settings := _settings()) is None:
        yield
        return
    (libc, usual), task = settings, object()
    with _lock:
        _running.add(task)
        for setting in _WHILE_RUNNING.items():
            libc.mallopt(*setting)
    try:
        yield
    finally:
        with _lock:
            _running.remove(task)
            for setting in () if _running else usual.items():
                libc.mallopt(*setting)
