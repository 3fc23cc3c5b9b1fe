"""Libraries that are imported when first used: those that are slow to load, and those that may not be installed."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from bigpca.errors import BigPCAError

__all__ = ["da", "importing", "in_turn", "numcodecs", "require", "zarr"]

_turn = threading.RLock()
_LONGEST_WAIT = 30  # Seconds. The thread whose turn it is may be waiting for a module that this one is importing.


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many objects and free none, so collecting meanwhile only costs a sixth of their time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@contextmanager
def in_turn() -> Iterator[None]:
    """Threads that enter Dask's circular imports by different modules see each other's half-made."""
    acquired = _turn.acquire(timeout=_LONGEST_WAIT)
    try:
        yield
    finally:
        if acquired:
            _turn.release()


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        with importing():
            return import_module(module)
    except ImportError as error:
        raise BigPCAError(
            f'{purpose} needs {module.partition(".")[0]}. Install it with: pip install "bigpca[{extra}]"'
        ) from error


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools that inspect a module's variables ask for such names.
            raise AttributeError(name)
        with importing():
            return getattr(import_module(self._module), name)


if TYPE_CHECKING:
    import dask.array as da
    import numcodecs
    import numcodecs.checksum32
    import zarr
    import zarr.abc.store
    import zarr.core.sync
    import zarr.errors
    import zarr.storage
else:
    da, numcodecs, zarr = map(_Deferred, ["dask.array", "numcodecs", "zarr"])
