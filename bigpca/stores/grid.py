"""The geometry of an array cut into boxes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple, Self

Box = tuple[slice, ...]
Shape = tuple[int, ...]


def extent(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def within(box: Box, outer: Box) -> Box:
    """The box, counted from the corner of another."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


class Overlap(NamedTuple):
    """One chunk of a grid, and the part of it that lies in some box."""

    key: Shape
    chunk: Box
    shared: Box


class Grid(NamedTuple):
    """A shape and where its chunks start on each axis. Regular cuts are ranges, which take no memory."""

    shape: Shape
    starts: tuple[Sequence[int], ...]

    @classmethod
    def regular(cls, shape: Shape, chunk: Sequence[int] | None = None) -> Self:
        """Chunks of one shape; without one, a grid that may be cut anywhere."""
        steps = chunk or [1] * len(shape)
        return cls(tuple(shape), tuple(range(0, n, max(step, 1)) for n, step in zip(shape, steps, strict=True)))

    @classmethod
    def ragged(cls, chunks: Sequence[Sequence[int]]) -> Self:
        """Chunks of the listed lengths, less the empty ones."""
        starts = (tuple(accumulate(filter(None, lengths), initial=0))[:-1] for lengths in chunks)
        return cls(tuple(map(sum, chunks)), tuple(starts))

    @property
    def largest(self) -> Shape:
        """The shape of the largest chunk."""
        return tuple(
            min(starts.step, n) if isinstance(starts, range) else max(b - a for a, b in pairwise((*starts, n)))
            for starts, n in zip(self.starts, self.shape, strict=True)
        )

    @property
    def n_boxes(self) -> int:
        return math.prod(map(len, self.starts))

    def joined(self, axes: Collection[int]) -> Self:
        """The grid without its cuts on some axes."""
        return type(self)(self.shape, tuple((0,) if a in axes else starts for a, starts in enumerate(self.starts)))

    def grown(self, elements: int) -> Self:
        """Join neighbouring chunks, last axis first, into boxes of up to so many elements."""
        grid = self
        for axis in reversed(range(len(self.shape))):
            factor = max(1, elements // math.prod(grid.largest))
            starts = grid.starts
            grid = type(self)(self.shape, (*starts[:axis], starts[axis][::factor], *starts[axis + 1 :]))
        return grid

    def box(self, key: Shape) -> Box:
        return tuple(
            slice(starts[i], starts[i + 1] if i + 1 < len(starts) else n)
            for i, starts, n in zip(key, self.starts, self.shape, strict=True)
        )

    def boxes(self) -> Iterator[Box]:
        return map(self.box, product(*(range(len(starts)) for starts in self.starts)))

    def overlaps(self, box: Box) -> Iterator[Overlap]:
        """The chunks that a box touches, in C order."""
        reach = (
            range(bisect_right(starts, span.start) - 1, bisect_left(starts, span.stop))
            for starts, span in zip(self.starts, box, strict=True)
        )
        for key in product(*reach):
            chunk = self.box(key)
            shared = (slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(chunk, box, strict=True))
            yield Overlap(key, chunk, tuple(shared))
