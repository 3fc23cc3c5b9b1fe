"""Room for the pieces of a sparse copy: in memory up to an allowance, and then in temporary files."""

import threading
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.stores.folders import Folder
from bigpca.stores.raw import read_exactly


class Filed(NamedTuple):
    """An array in a file."""

    folder: Folder
    name: str
    offset: int
    dtype: np.dtype[Any]

    def read(self, span: slice) -> Array:
        values = np.empty(span.stop - span.start, self.dtype)
        with self.folder.reporting(), (self.folder.path / self.name).open("rb", buffering=0) as file:
            file.seek(self.offset + span.start * self.dtype.itemsize)
            read_exactly(file, values)
        return values


Shelved = Array | Filed


def fetch(piece: Shelved, span: slice) -> Array:
    return piece.read(span) if isinstance(piece, Filed) else piece[span]


class Shelf:
    """``expected`` is a guess at the bytes in all. A shelf without an allowance can be sent to workers."""

    def __init__(self, allowance: int, expected: int) -> None:
        # One large array takes huge pages, which are quicker to touch, and goes back to the system as a whole.
        self._memory, self.used, self._overflow = np.empty(allowance, np.uint8), 0, max(0, expected - allowance)
        self._lock = threading.Lock()
        self.folder = None if allowance or not expected else Folder(expected)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def put(self, values: Array, file_name: str) -> Shelved:
        """Store a copy. ``file_name`` is the calling task's own."""
        with self._lock:
            start, fits = self.used, self.used + values.nbytes <= len(self._memory)
            if fits:
                self.used += -(-values.nbytes // 8) * 8
            elif self.folder is None:
                self.folder = Folder(self._overflow)
        if fits or self.folder is None:
            copy = self._memory[start : start + values.nbytes].view(values.dtype)
            copy[...] = values
            return copy
        with self.folder.reporting(), (self.folder.path / file_name).open("ab") as file:
            place = Filed(self.folder, file_name, file.tell(), values.dtype)
            file.write(np.ascontiguousarray(values).view(np.uint8).data)
        return place

    def remove(self) -> None:
        if self.folder is not None:
            self.folder.remove()
