"""Stores whose values are in memory."""

from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.stores.base import Store
from bigpca.stores.grid import Box, Grid, Shape, within


class InMemory(Store):
    """A NumPy array, or the part of a larger array that lies in the box ``at``."""

    resident = True

    def __init__(self, array: Array, at: Box | None = None) -> None:
        self.array, self.at = array, at
        self.grid, self.dtype = Grid.regular(array.shape), array.dtype

    def read(self, box: Box) -> Array:
        return self.array[box if self.at is None else within(box, self.at)]

    def footprint(self, slab: Shape) -> int:
        return 0


class Masked(InMemory):
    """A masked array, whose masked entries read as NaN."""

    def __init__(self, array: Array) -> None:
        super().__init__(array)
        self.dtype = np.dtype(np.float64) if array.dtype.kind in "biu" else array.dtype

    def read(self, box: Box) -> Array:
        return unmasked(self.array[box], self.dtype)

    def footprint(self, slab: Shape) -> int:
        return 3 * self.size_of(slab)


def unmasked(values: Array, dtype: Any) -> Array:
    return np.ma.filled(values.astype(dtype), np.nan)
