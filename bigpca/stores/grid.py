"""The geometry of an array cut into boxes."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple, Self

Box = tuple[slice, ...]
Shape = tuple[int, ...]


def extent(box: Box) -> Shape:
    return tuple(span.stop - span.start for span in box)


def within(box: Box, outer: Box) -> Box:
    """The box, counted from the corner of another."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def band(shape: Shape, axis: int, span: slice) -> Box:
    """The box that covers a span of one axis, and all of the others."""
    return tuple(span if other == axis else slice(0, n) for other, n in enumerate(shape))


def runs(boxes: Iterable[Box]) -> list[Box]:
    """Join the bands that follow on from each other."""
    joined: list[Box] = []
    for box in boxes:
        if joined and any(a.stop == b.start for a, b in zip(joined[-1], box, strict=True)):
            box = tuple(slice(a.start, b.stop) for a, b in zip(joined.pop(), box, strict=True))
        joined.append(box)
    return joined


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

    @classmethod
    def bands(cls, shape: Shape, axis: int, starts: Sequence[int]) -> Self:
        """Chunks that are cut along one axis alone."""
        return cls(tuple(shape), tuple(tuple(starts) if other == axis else (0,) for other in range(len(shape))))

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

    def covering(self, axis: int, span: slice, chunks: int) -> Iterator[Box]:
        """Bands of so many whole chunks each, which together cover a span of one axis."""
        starts = self.starts[axis]
        first, last = bisect_right(starts, span.start) - 1, bisect_left(starts, span.stop)
        edges = (*starts[first:last:chunks], starts[last] if last < len(starts) else self.shape[axis])
        return (band(self.shape, axis, slice(*ends)) for ends in pairwise(edges))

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
