"""Keep BLAS to one thread while several tasks run: two tasks with one thread each beat one task with two."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache

from threadpoolctl import ThreadpoolController

SMALL = 2_000_000  # Elements, below which threads cost more than they gain.


class _SharedLimit:
    """Most builds of BLAS have one limit for the process, so the first task to start sets it and the last lifts it.

    threadpoolctl lets only the thread that set such a limit lift it, so a thread of its own holds it.
    """

    def __init__(self) -> None:
        self._lock, self._tasks, self._release = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._tasks:
                self._hold()
            self._tasks += 1
        try:
            with _limit():  # OpenMP builds have a limit for each thread instead.
                yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks:
                    self._release.close()

    def _hold(self) -> None:
        holder, limit = self._release.enter_context(ThreadPoolExecutor(1)), ExitStack()
        holder.submit(lambda: limit.enter_context(_limit())).result()
        self._release.callback(lambda: holder.submit(limit.close).result())


def _limit() -> AbstractContextManager[object]:
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (Loads SciPy's own BLAS, so that the controller finds it.)

    return ThreadpoolController()


one_blas_thread = _SharedLimit()


def blas_threads_for(elements: int) -> AbstractContextManager[None]:
    """One thread for a small matrix: NumPy's and SciPy's pools would spend longer waiting on each other."""
    return one_blas_thread() if elements < SMALL else nullcontext()
