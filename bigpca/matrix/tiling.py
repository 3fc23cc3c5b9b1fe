"""Cut a store's slabs into tiles."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.copying import copy_into
from bigpca.blocks.sparse import Picker, Sparse
from bigpca.matrix.view import Side, Where
from bigpca.stores import Box, Compressed, Slab, Store

# What becomes of sparse lines: they stay so, the fuller ones become dense tiles, or all do.
Form = Literal["sparse", "mixed", "dense"]
_CACHED_BYTES, _FEWEST_ROWS = 2**21, 256
_FULL = 0.25  # Emptier lines are centred implicitly at no cost in digits.


class Tile(NamedTuple):
    """It spans one side of the matrix, and is ``where`` on the other.

    Dense values are observations by features, C-ordered and free to change.
    Sparse ones have a line for each of ``where``.
    """

    where: Where
    values: Any


class Tiler(NamedTuple):
    """Makes tiles of whole observations (``by_rows``) or features. Dense ones have up to ``length``, in one buffer."""

    observations: Side
    features: Side
    by_rows: bool
    length: int
    dtype: Any
    form: Form = "sparse"

    @property
    def along(self) -> Side:
        return self.observations if self.by_rows else self.features

    @property
    def across(self) -> Side:
        return self.features if self.by_rows else self.observations

    def cached(self) -> "Tiler":
        """With tiles that stay in cache, for work that does little with each value."""
        rows = max(_FEWEST_ROWS, _CACHED_BYTES // (self.across.size * self.dtype.itemsize))
        return self._replace(length=min(self.length, rows)) if self.by_rows else self

    def touched(self, boxes: Iterable[Box], store: Store) -> list[Box]:
        """The boxes that hold some of the subset. Compressed lines are read only from its first to its last."""
        sides = [side for side in (self.observations, self.features) if side.chosen is not None]
        boxes = [box for box in boxes if all(side.touches(box) for side in sides)]
        if not isinstance(store, Compressed) or (chosen := self.along.chosen) is None:
            return boxes
        (axis,), first, stop = self.along.axes, int(chosen[0]), int(chosen[-1]) + 1
        return [(*b[:axis], slice(max(b[axis].start, first), min(b[axis].stop, stop)), *b[axis + 1 :]) for b in boxes]

    def __call__(self, slabs: Iterable[Slab]) -> Iterator[Tile]:
        buffer, picker = np.empty(self.length * self.across.size, self.dtype), None
        for slab in slabs:
            where, taken = self.along.locate(slab.box)
            if not isinstance(slab.values, Sparse):
                yield from self._from_dense(slab.values, where, taken, buffer)
            elif taken is None or len(taken):
                if picker is None and self.across.chosen is not None:
                    picker = Picker(self.across.chosen, slab.values.width)
                lines = slab.values if taken is None else slab.values[taken]
                yield from self._from_sparse(picker(lines) if picker else lines, where, buffer)
            del slab  # Or it would stay in memory while the next is read.

    def _from_dense(self, values: Array, where: Where, taken: Array | None, buffer: Array) -> Iterator[Tile]:
        values = np.moveaxis(values, self.observations.axes[0], 0)
        values = values.reshape(len(values), -1)
        values = values if self.by_rows else values.T
        total = len(values) if taken is None else len(taken)
        for start in range(0, total, self.length):
            stop = min(start + self.length, total)
            part = values[start:stop] if taken is None else values[taken[start:stop]]
            if (chosen := self.across.chosen) is not None:  # Either way keeps the order in which it lies.
                part = part.take(chosen, axis=1) if part.flags.c_contiguous else part[:, chosen]
            part = part if self.by_rows else part.T
            copy_into(tile := buffer[: part.size].reshape(part.shape), part)
            del part
            yield Tile(_part(where, start, stop), tile)

    def _from_sparse(self, lines: Sparse, where: Where, buffer: Array) -> Iterator[Tile]:
        if self.form == "mixed":
            # The dense path also knows how to count gaps.
            full = (np.diff(lines.indptr) > _FULL * lines.width) | ~np.isfinite(lines.line_sums())
            if full.any() and not full.all():
                positions = np.arange(where.start, where.stop) if isinstance(where, slice) else where
                yield Tile(positions[~full], lines[np.flatnonzero(~full)])
                lines, where = lines[np.flatnonzero(full)], positions[full]
        if self.form == "sparse" or (self.form == "mixed" and not full.any()):
            yield Tile(where, lines)
            return
        for start, piece in lines.pieces(self.length):
            memory = buffer[: len(piece) * piece.width]
            tile = memory.reshape(piece.shape if self.by_rows else piece.shape[::-1])
            piece.dense(tile if self.by_rows else tile.T)
            yield Tile(_part(where, start, start + len(piece)), tile)


def _part(where: Where, start: int, stop: int) -> Where:
    return slice(where.start + start, where.start + stop) if isinstance(where, slice) else where[start:stop]
