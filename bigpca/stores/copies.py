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

    def create(self) -> None:
        self.array = np.empty(self.shape, self.dtype)

    def write(self, slab: Slab) -> None:
        copy_into(self.array[slab.box], slab.values)


class Scratch(Store):
    """A temporary copy on disk, written in the boxes of one grid and read in any others.

    Each box has a file, so that no two tasks write to one.
    """

    pace = RAW_PACE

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
