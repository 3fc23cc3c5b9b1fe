"""What every store offers to the planner and to tasks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.stores.grid import Box, Grid, Shape, extent, within

RAW_PACE = 0.15e-9  # That of a local file without compression.


class Slab(NamedTuple):
    """Values read from a box. They may be the user's own array, or be reused for the next slab: never write to them."""

    box: Box
    values: Any  # An array or, from a sparse store, a `Sparse` of lines along its major axis.


class Sparsity(NamedTuple):
    """The axis whose lines are compressed, the stored entries in all, and the most that one line may have.

    Of a subset, those two are bounds, and ``share`` is a guess at how many of the entries it really has.
    """

    major: int
    entries: int
    longest: int
    share: float = 1

    def subset(self, major: int, shape: Shape, shares: tuple[float, float]) -> "Sparsity":
        """For a subset of this shape, with these shares of the observations and features."""
        entries = min(self.entries, math.prod(shape))
        # Chosen features tend to be fuller than the rest.
        likely = self.entries * self.share * shares[0] * min(1, 2 * shares[1])
        return Sparsity(major, entries, min(self.longest, shape[1 - major]), min(1, likely / max(entries, 1)))

    def full_columns(self, lines: int) -> int:
        """The most columns that a cross product of so many lines sums apart. Fewer can be half full."""
        return max(64, int(3 * self.entries * self.share / lines))

    def slab(self, size: int) -> int:
        """The most entries in a slab of this size: a line is never cut."""
        return max(1, min(size, self.entries), self.longest)


class Store(ABC):
    """An array that tasks read by boxes aligned with ``grid``. It pickles without open files or Dask graphs.

    A slab's ``size`` counts rows or, in a sparse store, entries; there the shape of a slab is just that count.
    """

    grid: Grid
    dtype: np.dtype[Any]
    resident = False  # Already in memory, so that reading is free and a copy gains nothing.
    pace = 1.5e-9  # Rough seconds for one core to read a byte.
    continuous = False  # It streams any run of neighbouring boxes as one.
    keepable = True  # A copy in memory would not be a dense image of sparse data.
    held = 0  # Bytes of its own that it keeps in memory.
    sparsity: Sparsity | None = None
    dask_arrays: tuple[Any, ...] = ()
    backing: tuple["Store", ...] = ()  # The Zarr arrays that its values come from.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"dask_arrays": (), "backing": ()}

    @property
    def whole(self) -> Box:
        return tuple(slice(0, n) for n in self.shape)

    @property
    def nbytes(self) -> int:
        return self.sparsity.entries * (4 + self.dtype.itemsize) if self.sparsity else self.size_of(self.shape)

    @property
    def shape(self) -> Shape:
        return self.grid.shape

    def size_of(self, shape: Shape) -> int:
        return math.prod(shape) * self.dtype.itemsize

    def read(self, box: Box) -> Array:
        """The values in a box of a dense store."""
        raise NotImplementedError

    @abstractmethod
    def footprint(self, slab: Shape) -> int:
        """Most bytes that a task holds while it reads one slab of this shape after another."""

    def keys(self, box: Box) -> list[Hashable]:
        """The blocks of its Dask arrays that a box is made from."""
        return []

    def bound(self, box: Box, blocks: Iterator[Any]) -> "Store":
        """A store that can read this box, given those blocks."""
        return self

    def streams(self, box: Shape) -> bool:
        """Whether boxes of this shape can be delivered in slabs of a few rows."""
        return False

    def cut(self, box: Box, rows: int | None) -> list[Box]:
        """The slabs in which a box is delivered."""
        first, stop = box[0].start, box[0].stop
        step = rows or stop - first
        return [(slice(start, min(start + step, stop)), *box[1:]) for start in range(first, stop, step)]

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        """Read a box, ``size`` at a time if the store streams."""
        yield Slab(box, self.read(box))

    @contextmanager
    def in_order(self, span: slice, size: int) -> Iterator[Callable[[Array], None]]:
        """For one dimension: a function that fills an array with the span's next values, decoding no chunk twice."""
        boxes = self.grid.covering(0, span, max(1, size // self.grid.largest[0])) if span.start < span.stop else ()
        slabs = (slab for box in boxes for slab in self.slabs(box, size if self.streams(extent(box)) else None))
        pieces, left = (values[max(0, span.start - part.start) :] for (part,), values in slabs), np.empty(0)

        def fill(out: Array) -> None:
            nonlocal left
            while len(out):
                left = left if len(left) else next(pieces)
                count = min(len(out), len(left))
                out[:count] = left[:count]
                out, left = out[count:], left[count:]

        yield fill

    def empty(self, box: Box) -> Array:
        return np.empty(extent(box), self.dtype)


class Streamed(Store):
    """A matrix that is made a few whole rows at a time."""

    continuous = True

    @abstractmethod
    def stream(self, box: Box, size: int) -> Iterator[Slab]:
        """The rows of a box, in order."""

    def streams(self, box: Shape) -> bool:
        return True

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        return super().slabs(box, size) if size is None else self.stream(box, size)

    def read(self, box: Box) -> Array:
        values = self.empty(box)
        for slab in self.stream(box, len(values)):
            values[within(slab.box, box)] = slab.values
        return values


def retained(read: int) -> int:
    """What the allocator keeps of reads of this size when they are made in a pool of threads, as Zarr's are."""
    return min(5 * read, 48 * 2**20)


def unreadable(part: str, store: object, cause: object) -> BigPCAError:
    unseen = " Every worker must see it." if isinstance(cause, FileNotFoundError) and cause.filename else ""
    return BigPCAError(
        f"Cannot read {part} of {store}: {cause}.{unseen} If it is damaged or was cut short, copy or write it again."
    )


@contextmanager
def reporting(part: str, source: object) -> Iterator[None]:
    """Turn a failed read into an error that names what was being read."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Each codec and file system has error types of its own.
        raise unreadable(part, source, error) from error
