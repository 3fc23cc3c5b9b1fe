"""Let a task read a file many times for one opening, and leave it closed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

Opener = Callable[[Any], AbstractContextManager[Any]]


@dataclass
class _LastFile:
    key: Any = None
    handle: Any = None
    closing: ExitStack = field(default_factory=ExitStack)


_last: ContextVar[_LastFile | None] = ContextVar("last file", default=None)


@contextmanager
def reusing_files() -> Iterator[None]:
    """In this block, a thread keeps the file that it last opened. One alone, since each has caches."""
    token = _last.set(last := _LastFile())
    try:
        with last.closing:
            yield
    finally:
        _last.reset(token)


@contextmanager
def reopened(opener: Opener, path: Any) -> Iterator[Any]:
    if (last := _last.get()) is None:
        with opener(path) as handle:
            yield handle
        return
    if last.key != (opener, path):
        last.key = None
        last.closing.close()
        last.handle, last.key = last.closing.enter_context(opener(path)), (opener, path)
    yield last.handle
