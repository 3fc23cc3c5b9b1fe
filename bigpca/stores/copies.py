"""Copies of a dense store that make later reads cheap: in memory, or in temporary files."""

from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.stores.base import Slab, Store
from bigpca.stores.folders import Folder
from bigpca.stores.grid import Box, Grid, Shape, extent, within
from bigpca.stores.memory import InMemory
from bigpca.stores.raw import read_box

_PATIENCE = 0.03  # Seconds.


class Kept(InMemory):
    """A copy in memory, written in any boxes and read in any others."""

    def __init__(self, grid: Grid, dtype: np.dtype[Any]) -> None:
        self.grid, self.dtype, self.at = Grid.regular(grid.shape), dtype, None

    def create(self) -> None:
        self.array = np.empty(self.shape, self.dtype)

    def write(self, slab: Slab) -> None:
        self.array[slab.box] = slab.values


class Keeping(Store):
    """A store that keeps the boxes it reads, and serves them again in the same slabs.

    On some virtual machines, touching fresh memory takes several times as long as decoding a local file.
    It stops keeping where that costs more than the later reads would, which changes the time and never the result.
    """

    def __init__(self, source: Store, later_passes: int) -> None:
        self.source, self.grid, self.dtype, self._later = source, source.grid, source.dtype, later_passes
        self._copy = Kept(source.grid, source.dtype)
        self._copy.create()
        self._boxes: set[tuple[tuple[int, int], ...]] = set()
        self._grid: Grid | None = None
        self._whole, self._worthwhile = False, True
        self._lost = 0.0  # Seconds by which keeping has lately been slower than reading.

    def expect(self, grid: Grid) -> None:
        """Say which boxes the next pass asks for. Once all of one grid are kept, any other can be served."""
        if grid != self._grid:
            self._whole |= self._grid is not None and len(self._boxes) == self._grid.n_boxes
            self._grid, self._boxes = grid, set()

    def read(self, box: Box) -> Array:
        return self.source.read(box)

    def footprint(self, slab: Shape) -> int:
        return self.source.footprint(slab)

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        key = tuple((span.start, span.stop) for span in box)
        if self._whole or key in self._boxes:
            yield from (Slab(part, self._copy.read(part)) for part in self.source.cut(box, size))
            return
        started = perf_counter()
        for slab in self.source.slabs(box, size):
            if self._worthwhile:
                read = perf_counter()
                self._copy.write(slab)
                self._lost = max(0.0, self._lost + (perf_counter() - read) - self._later * (read - started))
                if self.source.quick and self._lost > self._later * _PATIENCE:
                    self._worthwhile = False
            yield slab
            del slab  # Or it would stay in memory while the next is read.
            started = perf_counter()
        if self._worthwhile:
            self._boxes.add(key)


class Scratch(Store):
    """A temporary copy on disk, written in the boxes of one grid and read in any others.

    Each box has a file, so that no two tasks write to one.
    """

    def __init__(self, grid: Grid, dtype: np.dtype[Any]) -> None:
        self.files, self.grid, self.dtype = grid, Grid.regular(grid.shape), dtype

    def create(self) -> None:
        self.folder = Folder(self.nbytes)

    def remove(self) -> None:
        self.folder.remove()

    def write(self, slab: Slab) -> None:
        """Store whole boxes, or the next rows of some."""
        for key, chunk, shared in self.files.overlaps(slab.box):
            first, values = shared[0].start - chunk[0].start, slab.values[within(shared, slab.box)]
            with self.folder.reporting(), self._path(key).open("r+b" if first else "wb") as file:
                file.seek(self.size_of((first, *extent(chunk)[1:])))
                file.write(np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8).data)

    def read(self, box: Box) -> Array:
        values = self.empty(box)
        with self.folder.reporting():
            for key, chunk, shared in self.files.overlaps(box):
                read_box(self._path(key), 0, extent(chunk), within(shared, chunk), values[within(shared, box)])
        return values

    def footprint(self, slab: Shape) -> int:
        return self.size_of(slab) + min(self.size_of(slab), self.size_of(self.files.largest))

    def _path(self, key: Shape) -> Path:
        return self.folder.path / ".".join(map(str, key))
