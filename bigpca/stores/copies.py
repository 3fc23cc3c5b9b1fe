"""Copies of a dense store that make later reads cheap: in memory, or in temporary files."""

from pathlib import Path
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.copying import copy_into
from bigpca.stores.base import RAW_PACE, Slab, Store
from bigpca.stores.folders import Folder
from bigpca.stores.grid import Box, Grid, Shape, extent, within
from bigpca.stores.memory import InMemory
from bigpca.stores.raw import read_box


class Kept(InMemory):
    """A copy in memory, written in any boxes and read in any others."""

    def __init__(self, grid: Grid, dtype: np.dtype[Any]) -> None:
        self.grid, self.dtype, self.at = Grid.regular(grid.shape), dtype, None

    def create(self, reading: Grid) -> None:
        self.array = np.empty(self.shape, self.dtype)

    def write(self, slab: Slab) -> None:
        copy_into(self.array[slab.box], slab.values)


class Scratch(Store):
    """A temporary copy on disk, written in the boxes of one grid and read in any others.

    Each box has a file, so that no two tasks write to one. In that it lies panel by panel, as it will be read.
    """

    pace = RAW_PACE

    def __init__(self, grid: Grid, dtype: np.dtype[Any]) -> None:
        self.files, self.grid, self.dtype = grid, Grid.regular(grid.shape), dtype

    def create(self, reading: Grid) -> None:
        rows, columns, *others = self.files.starts
        self._panels = Grid(self.shape, (rows, sorted({*columns, *reading.starts[1]}), *others))
        self.folder = Folder(self.nbytes)

    def remove(self) -> None:
        self.folder.remove()

    def write(self, slab: Slab) -> None:
        """Store whole boxes, or the next rows of some."""
        for key, chunk, shared in self.files.overlaps(slab.box):
            first = shared[0].start - chunk[0].start
            with self.folder.reporting(), self._path(key).open("r+b" if first else "wb") as file:
                for _, panel, part in self._panels.overlaps(shared):
                    values = np.ascontiguousarray(slab.values[within(part, slab.box)], self.dtype)
                    file.seek(self._offset(panel, chunk) + first * values[0].nbytes)
                    file.write(values.reshape(-1).view(np.uint8).data)

    def read(self, box: Box) -> Array:
        values = self.empty(box)
        with self.folder.reporting():
            for key, chunk, shared in self.files.overlaps(box):
                for _, panel, part in self._panels.overlaps(shared):
                    place = self._path(key), self._offset(panel, chunk), extent(panel)
                    read_box(*place, within(part, panel), values[within(part, box)])
        return values

    def _offset(self, panel: Box, chunk: Box) -> int:
        rows, _, *others = extent(chunk)
        return self.size_of((rows, panel[1].start - chunk[1].start, *others))

    def footprint(self, slab: Shape) -> int:
        return self.size_of(slab) + min(self.size_of(slab), self.size_of(self.files.largest))

    def _path(self, key: Shape) -> Path:
        return self.folder.path / ".".join(map(str, key))
