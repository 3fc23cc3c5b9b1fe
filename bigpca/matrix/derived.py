"""A matrix that is computed from another's rows as they are read."""

import math
from collections.abc import Callable, Hashable, Iterator
from copy import copy
from typing import Any

import numpy as np

from bigpca.blocks.sparse import float_dtype
from bigpca.matrix.tiling import Tile, Tiler
from bigpca.matrix.view import Matrix
from bigpca.stores import Box, Grid, Slab, Sparsity, Store, Streamed
from bigpca.stores.grid import Shape, band, runs

# Changes tiles of whole observations. Any that it makes dense have at most so many rows.
Transform = Callable[[Iterator[Tile], int], Iterator[Tile]]

_LARGEST = 2**20  # Elements or entries in hand at once.
_NARROWEST = 512  # A narrow result of a wide matrix is read as if it were this wide, or its tiles would be slivers.
_WORKING_BYTES = 4 * 8  # For each of them: a step's input, its output and its temporaries.


class Derived(Streamed):
    """``transform`` of the rows of ``matrix``, which can be read by rows. ``dtype`` holds all that it gives."""

    def __init__(self, matrix: Matrix, transform: Transform, width: int, sparse: bool, dtype: Any) -> None:
        self.source, self.transform, self.dtype = matrix.store, transform, np.dtype(dtype)
        self.tiler = Tiler(matrix.observations, matrix.features, True, 0, float_dtype(self.dtype))
        self.dask_arrays, self._lazy = self.source.dask_arrays, bool(self.source.dask_arrays)
        self.pace = 0.5e-9 + (0 if self.source.resident else self.source.pace)
        self.keepable = self.source.keepable and (sparse or not self.source.sparsity)
        (self._axis,), self._stored_width = matrix.observations.axes, math.prod(matrix.features.shape)

        self._bands = self.source.grid.joined(matrix.features.axes)
        if not (self.source.continuous or self.source.sparsity):
            elements = min(4 * _LARGEST, math.prod(self.source.shape) // 4) if self._lazy else _LARGEST // 64
            self._bands = self._bands.grown(elements)
        starts, chosen, n = self._bands.starts[self._axis], matrix.observations.chosen, matrix.shape[0]
        starts = starts if chosen is None else sorted({*np.searchsorted(chosen, starts).tolist()} - {n})
        self.grid = Grid.bands((n, width), 0, starts)
        if sparse:
            theirs = self.source.sparsity or Sparsity(0, n * width, width)
            self.sparsity = theirs.subset(0, (n, width), (n / matrix.observations.shape[0], width / self._stored_width))

    def footprint(self, slab: Shape) -> int:
        size, dense_rows = self._sizes(slab[0])
        if self.source.sparsity:
            held = self.source.footprint((size,)) + _WORKING_BYTES * self.source.sparsity.slab(size)
            return held + (0 if self.sparsity else _WORKING_BYTES * dense_rows * self.shape[1] + self.size_of(slab))
        read, _ = self._read(size)
        flattened = self.source.size_of(read) if len(read) > 2 else 0
        held = self.source.footprint(read) + flattened + _WORKING_BYTES * size * self._stored_width
        return held + (0 if self.sparsity else self.size_of(slab))

    def stream(self, box: Box, size: int) -> Iterator[Slab]:
        size, dense_rows = self._sizes(size)
        tiler = self.tiler._replace(length=0 if self.source.sparsity else size)
        for where, values in self.transform(tiler(self._source_slabs(box, size)), dense_rows):
            assert isinstance(where, slice)
            yield Slab(band(self.shape, 0, where), values)

    def keys(self, box: Box) -> list[Hashable]:
        return self.source.keys(self._source_box(box))

    def bound(self, box: Box, blocks: Iterator[Any]) -> Store:
        bound = copy(self)
        bound.source = self.source.bound(self._source_box(box), blocks)
        return bound

    def _sizes(self, size: int) -> tuple[int, int]:
        """For a slab of this size: the size of the source's, and the most rows to make dense at once."""
        elements = min(_LARGEST, size if self.sparsity else size * max(self.shape[1], _NARROWEST))
        rows = max(1, min(size, elements // self.shape[1], self.shape[0]))
        if self.source.sparsity:
            return elements, rows
        return max(1, min(size, elements // self._stored_width, self.shape[0])), rows

    def _read(self, rows: int) -> tuple[Shape, bool]:
        """The shape of the slabs of a dense source, and whether they come as a stream."""
        shape = list(self._bands.largest)
        whole_bands = shape[self._axis] * (1 if self._lazy else max(1, rows // shape[self._axis]))
        if self._axis == 0 and (self.source.continuous or (shape[0] >= rows and self.source.streams(tuple(shape)))):
            return (rows, *shape[1:]), True
        shape[self._axis] = whole_bands
        return tuple(shape), False

    def _source_box(self, box: Box) -> Box:
        chosen, rows = self.tiler.observations.chosen, box[0]
        span = rows if chosen is None else slice(int(chosen[rows.start]), int(chosen[rows.stop - 1]) + 1)
        return next(self._bands.covering(self._axis, span, self._bands.n_boxes))

    def _source_slabs(self, box: Box, size: int) -> Iterator[Slab]:
        whole, together, streamed = self._source_box(box), 1, True
        if not self.source.sparsity:
            read, streamed = self._read(size)
            together = max(1, read[self._axis] // self._bands.largest[self._axis])
        boxes = self.tiler.touched(self._bands.covering(self._axis, whole[self._axis], together), self.source)
        for part in runs(boxes) if self.source.continuous else boxes:
            yield from self.source.slabs(part, size if streamed else None)
