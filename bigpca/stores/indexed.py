"""Stores that another library reads: anything with a shape, a dtype and slicing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.stores.base import Store, unreadable
from bigpca.stores.grid import Box, Grid, Shape


class Indexed(Store):
    """A Zarr array, an HDF5 dataset or a lazy xarray variable.

    ``copies`` is how many arrays of a box's size the library holds at once as it reads one,
    and ``cache`` the bytes that it keeps besides.
    """

    def __init__(self, array: Any, chunk: Sequence[int] | None, name: str, copies: int = 3, cache: int = 0) -> None:
        self.array, self.name, self.copies, self.cache = array, name, copies, cache
        self.grid, self.dtype = Grid.regular(array.shape, chunk), np.dtype(array.dtype)
        self._chunked = chunk is not None

    def read(self, box: Box) -> Array:
        try:
            return np.asarray(self.array[box])
        except MemoryError:
            raise
        except Exception as error:  # Each codec and file library has error types of its own.
            raise unreadable(self._culprit(box), self.name, error) from error

    def footprint(self, slab: Shape) -> int:
        return self.copies * self.size_of(slab) + self.cache

    def _culprit(self, box: Box) -> str:
        for part in self.grid.overlaps(box) if self._chunked else ():
            try:
                np.asarray(self.array[part.shared])
            except Exception:
                return f"chunk {self._key(part.key, part.chunk)} (values {_text(part.chunk)})"
        return f"values {_text(box)}"

    def _key(self, key: Shape, chunk: Box) -> str:
        return "/".join(map(str, key))


def _text(box: Box) -> str:
    return f"[{', '.join(f'{span.start}:{span.stop}' for span in box)}]"
