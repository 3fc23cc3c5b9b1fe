"""What every store offers to the planner and to tasks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.stores.grid import Box, Grid, Shape, extent


class Slab(NamedTuple):
    """Values read from a box. They may be the user's own array, or be reused for the next slab: never write to them."""

    box: Box
    values: Array


class Store(ABC):
    """An array that tasks read by boxes aligned with ``grid``. It pickles without its data or open files."""

    grid: Grid
    dtype: np.dtype[Any]
    resident = False  # Already in memory, so that reading is free and a copy gains nothing.
    quick = False  # A local file, which may be read again sooner than it is kept.

    @property
    def shape(self) -> Shape:
        return self.grid.shape

    def size_of(self, shape: Shape) -> int:
        return math.prod(shape) * self.dtype.itemsize

    @abstractmethod
    def read(self, box: Box) -> Array:
        """The values in a box."""

    @abstractmethod
    def footprint(self, slab: Shape) -> int:
        """Most bytes that a task holds while it reads one slab of this shape after another."""

    def read_all(self) -> Array:
        return self.read(tuple(slice(0, n) for n in self.shape))

    def streams(self, box: Shape) -> bool:
        """Whether boxes of this shape can be delivered in slabs of a few rows."""
        return False

    def cut(self, box: Box, rows: int | None) -> list[Box]:
        """The slabs in which a box is delivered."""
        first, stop = box[0].start, box[0].stop
        step = rows or stop - first
        return [(slice(start, min(start + step, stop)), *box[1:]) for start in range(first, stop, step)]

    def slabs(self, box: Box, rows: int | None) -> Iterator[Slab]:
        """Read a box, ``rows`` at a time if the store streams."""
        yield Slab(box, self.read(box))

    def empty(self, box: Box) -> Array:
        return np.empty(extent(box), self.dtype)


def retained(read: int) -> int:
    """What the allocator keeps of reads of this size when they are made in a pool of threads, as Zarr's are."""
    return min(5 * read, 48 * 2**20)


def unreadable(part: str, store: object, cause: object) -> BigPCAError:
    return BigPCAError(
        f"Cannot read {part} of {store}: {cause}. If the file is damaged or was cut short, copy or write it again."
    )
