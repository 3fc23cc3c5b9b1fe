"""Several matrices of one width, one below the other."""

from collections.abc import Hashable, Iterator, Sequence
from copy import copy
from itertools import accumulate
from typing import Any

import numpy as np

from bigpca.stores.base import Slab, Sparsity, Store, Streamed
from bigpca.stores.grid import Box, Grid, Shape, band


class Stacked(Streamed):
    """The parts are streams of rows, and are all dense or all sparse."""

    def __init__(self, parts: Sequence[Store]) -> None:
        self.parts = list(parts)
        self._extents = Grid.ragged([[part.shape[0] for part in parts], parts[0].shape[1:]])
        firsts = accumulate((part.shape[0] for part in parts), initial=0)
        starts = [first + start for first, part in zip(firsts, parts, strict=False) for start in part.grid.starts[0]]
        self.grid = Grid.bands(self._extents.shape, 0, starts)
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.dask_arrays = tuple(array for part in parts for array in part.dask_arrays)
        self.resident = all(part.resident for part in parts)
        if sparse := [part.sparsity for part in parts if part.sparsity]:
            self.sparsity = Sparsity(0, sum(s.entries for s in sparse), max(s.longest for s in sparse))

    def footprint(self, slab: Shape) -> int:
        return max(part.footprint(slab) for part in self.parts)

    def stream(self, box: Box, size: int) -> Iterator[Slab]:
        for number, first, inside in self._split(box):
            for (rows, _), values in self.parts[number].slabs(inside, size):
                yield Slab(band(self.shape, 0, slice(first + rows.start, first + rows.stop)), values)

    def keys(self, box: Box) -> list[Hashable]:
        return [key for number, _, inside in self._split(box) for key in self.parts[number].keys(inside)]

    def bound(self, box: Box, blocks: Iterator[Any]) -> Store:
        bound = copy(self)
        bound.parts = list(self.parts)
        for number, _, inside in self._split(box):
            bound.parts[number] = self.parts[number].bound(inside, blocks)
        return bound

    def _split(self, box: Box) -> Iterator[tuple[int, int, Box]]:
        for (number, _), (whole, _), (rows, columns) in self._extents.overlaps(box):
            yield number, whole.start, (slice(rows.start - whole.start, rows.stop - whole.start), columns)
