"""Uncompressed arrays in files. They are read, not mapped, because mapped pages count as resident memory."""

import math
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.paths import is_remote
from bigpca.stores.base import RAW_PACE, Store, reporting
from bigpca.stores.folders import Folder
from bigpca.stores.grid import Box, Grid, Shape
from bigpca.stores.memory import InMemory

_AT_ONCE = 2**22  # Bytes.


def read_box(path: Path, offset: int, shape: Shape, box: Box, out: Array) -> None:
    """Fill ``out`` with a box of the C-ordered array that starts ``offset`` bytes into a file."""
    # One read covers the last axis that the box cuts, and all the axes after it.
    cut = max((axis for axis, n in enumerate(out.shape) if n < shape[axis]), default=0)
    if not out[(0,) * cut].flags.c_contiguous:
        values = np.empty(out.shape, out.dtype)
        read_box(path, offset, shape, box, values)
        out[...] = values
        return
    strides = [math.prod(shape[axis + 1 :]) * out.itemsize for axis in range(len(shape))]
    corner = offset + sum(span.start * stride for span, stride in zip(box, strides, strict=True))
    starts = corner + sum(np.ix_(*(np.arange(n) * stride for n, stride in zip(out.shape[:cut], strides, strict=False))))
    file: Any
    with path.open("rb", buffering=-1 if is_remote(path) else 0) as file:
        for run, start in zip(_runs(out.view(np.uint8), cut), np.ravel(starts).tolist(), strict=True):
            file.seek(start)
            if (received := file.readinto(run) if run.size <= _AT_ONCE else 0) < run.size:
                read_exactly(file, run.reshape(-1)[received:])


def _runs(values: Array, depth: int) -> Iterable[Array]:
    """The parts at each position along the first so many axes."""
    return chain.from_iterable(_runs(values, depth - 1)) if depth else [values]


def read_exactly(stream: Any, out: Array) -> None:
    """Fill a contiguous array from a stream, a few megabytes at a time in case the stream buffers them."""
    wanted = out.reshape(-1).view(np.uint8).data
    while wanted:
        if not (received := stream.readinto(wanted[:_AT_ONCE])):
            raise EOFError("it ends early")
        wanted = wanted[received:]


class RawFile(Store):
    """An array that starts ``offset`` bytes into a file."""

    folder: Folder | None = None  # A temporary one, which goes when this store does.

    def __init__(self, path: Path, offset: int, shape: Shape, dtype: np.dtype[Any], fortran: bool) -> None:
        self.path, self.offset, self.pace = path, offset, Store.pace if is_remote(path) else RAW_PACE
        self.grid, self.dtype, self.fortran = Grid.regular(shape), dtype, fortran

    def read(self, box: Box) -> Array:
        order = slice(None, None, -1 if self.fortran else 1)
        values = self.empty(box[order])
        with reporting("the values", self.path):
            read_box(self.path, self.offset, self.shape[order], box[order], values)
        return values.T if self.fortran else values

    def footprint(self, slab: Shape) -> int:
        return self.size_of(slab)


class Staging:
    """Rows, as they come. One block stays in memory; more go to a temporary file that the store owns."""

    def __init__(self) -> None:
        self.rows = 0
        self._first: Array | None = None
        self._folder: Folder | None = None

    def append(self, values: Array) -> None:
        if not self.rows:
            self._first, self._row, self._dtype = values, values.shape[1:], values.dtype
        else:
            self._folder = self._folder or Folder(0)
            self._folder.size += values.nbytes
            with self._folder.reporting(), (self._folder.path / "values").open("ab") as file:
                for block in (self._first, values)[self._first is None :]:
                    file.write(np.ascontiguousarray(block, self._dtype).data)
            self._first = None
        self.rows += len(values)

    def store(self, rows: int) -> Store:
        """Of the first so many rows."""
        if self._folder is None:
            assert self._first is not None
            return InMemory(self._first[:rows])
        store = RawFile(self._folder.path / "values", 0, (rows, *self._row), self._dtype, fortran=False)
        store.folder = self._folder
        return store
