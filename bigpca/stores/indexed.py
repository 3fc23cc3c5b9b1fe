"""Stores that another library reads: anything with a shape, a dtype and slicing."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.stores.base import Store, unreadable
from bigpca.stores.grid import Box, Grid, Shape

_COPIES = 3  # Stored, decoded, and put in place.
_BOOKKEEPING = 7000  # Bytes for each chunk in a read; HDF5's are the most.


class Indexed(Store):
    """A Zarr array, an HDF5 dataset or a lazy xarray variable. ``cache`` is the bytes that its library keeps."""

    def __init__(self, array: Any, chunk: Sequence[int] | None, name: str, cache: int = 0) -> None:
        self.array, self.chunk, self.name, self.cache = array, chunk, name, cache
        self.grid, self.dtype = Grid.regular(array.shape, chunk), np.dtype(array.dtype)

    def read(self, box: Box) -> Array:
        try:
            return np.asarray(self.array[box])
        except MemoryError:
            raise
        except Exception as error:  # Each codec and file library has error types of its own.
            raise unreadable(self._culprit(box), self.name, error) from error

    def footprint(self, slab: Shape) -> int:
        if self.chunk is None:
            return _COPIES * self.size_of(slab)
        # Chunks are decoded whole, even where they reach past the end of the array.
        chunks = math.prod(-(-n // step) for n, step in zip(slab, self.chunk, strict=True))
        return chunks * (_COPIES * self.size_of(tuple(self.chunk)) + _BOOKKEEPING) + self.cache

    def _culprit(self, box: Box) -> str:
        for part in self.grid.overlaps(box) if self.chunk else ():
            try:
                np.asarray(self.array[part.shared])
            except Exception:
                return f"chunk {self._key(part.key, part.chunk)} (values {_text(part.chunk)})"
        return f"values {_text(box)}"

    def _key(self, key: Shape, chunk: Box) -> str:
        return "/".join(map(str, key))


def _text(box: Box) -> str:
    return f"[{', '.join(f'{span.start}:{span.stop}' for span in box)}]"
