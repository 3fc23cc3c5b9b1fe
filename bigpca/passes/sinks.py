"""Where a pass puts its row for each observation or feature.

A sink's ``write`` stores what it can and returns the rest. Tasks hand that up the merge tree,
where it meets its neighbours.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.matrix import Tile


class Sink(Protocol):
    def write(self, pieces: list[Tile]) -> list[Tile]: ...


class Discard:
    def write(self, pieces: list[Tile]) -> list[Tile]:
        return []


class ArraySink:
    """An array in the caller's memory. A copy of it in another process stores nothing, and so sends everything home."""

    def __init__(self, array: Array | None) -> None:
        self.array = array

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (None,)

    def write(self, pieces: list[Tile]) -> list[Tile]:
        if self.array is None:
            return pieces
        for where, values in pieces:
            self.array[where] = values
        return []


class ZarrSink(NamedTuple):
    """A Zarr array, written in whole chunks only: two tasks that wrote to one chunk would lose data."""

    array: Any

    def write(self, pieces: list[Tile]) -> list[Tile]:
        step, length, rest = self.array.chunks[0], self.array.shape[0], []
        for start, stop, run in _runs(pieces):
            first, last = -(-start // step) * step, stop if stop == length else stop // step * step
            if first >= last:
                rest += run
                continue
            values = np.concatenate([piece.values for piece in run])
            self.array[first:last] = values[first - start : last - start]
            ends = (slice(start, first), slice(last, stop))
            rest += [Tile(e, values[e.start - start : e.stop - start].copy()) for e in ends if e.start < e.stop]
        return rest


def _runs(pieces: list[Tile]) -> Iterator[tuple[int, int, list[Tile]]]:
    """Group pieces, which come in order, into runs without gaps."""
    spans: list[Any] = [piece.where for piece in pieces]
    first = 0
    for end in range(1, len(pieces) + 1):
        if end == len(pieces) or spans[end].start != spans[end - 1].stop:
            yield spans[first].start, spans[end - 1].stop, pieces[first:end]
            first = end


def write_all(sink: Sink, pieces: Iterable[Tile]) -> "Written":
    """For a pass that only writes."""
    pending: list[Tile] = []
    for piece in pieces:
        pending = sink.write([*pending, piece])
    return Written(None, sink, pending)


class Written(NamedTuple):
    """A summary of some tiles, with the rows that their sink has yet to store."""

    summary: Any
    sink: Sink
    pending: list[Tile]

    def merge(self, other: Self) -> Self:
        summary = None if self.summary is None else self.summary.merge(other.summary)
        return type(self)(summary, self.sink, self.sink.write(self.pending + other.pending))

    def finish(self, sink: Sink) -> Any:
        """Store the last rows in the caller's own sink, and give the summary."""
        sink.write(self.pending)
        return self.summary
