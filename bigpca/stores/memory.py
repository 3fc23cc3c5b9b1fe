"""Stores whose values are in memory, or are made there by Dask."""

from collections.abc import Hashable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.stores.base import Store, retained
from bigpca.stores.grid import Box, Grid, Shape, extent, within

_BLOCK_FOR_WORKERS = "16MB"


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

    def portable(self) -> Store:
        """The same data in a form that can be sent to workers."""
        values = self.read_all()
        # Bands along the longer side, which is how the passes ask for them.
        chunks = ["auto" if axis == np.argmax(self.shape) else -1 for axis in range(values.ndim)]
        with dask.config.set({"array.chunk-size": _BLOCK_FOR_WORKERS}):
            return Computed(da.from_array(values, chunks=tuple(chunks), name=False))


class Masked(InMemory):
    """A masked array, whose masked entries read as NaN."""

    def __init__(self, array: Array) -> None:
        super().__init__(array)
        self.dtype = np.dtype(np.float64) if array.dtype.kind in "biu" else array.dtype

    def read(self, box: Box) -> Array:
        return np.ma.filled(self.array[box].astype(self.dtype), np.nan)

    def footprint(self, slab: Shape) -> int:
        return 3 * self.size_of(slab)


class Computed(Store):
    """A Dask array. The engine makes the blocks that ``keys`` names, and a task hands them to ``assemble``."""

    def __init__(self, array: da.Array) -> None:
        self.array = array
        self.grid, self.dtype = Grid.ragged(array.chunks), array.dtype
        self._filled = [np.flatnonzero(lengths).tolist() for lengths in array.chunks]
        first = (
            array.dask.layers[array.name].get((array.name, *[0] * array.ndim)) if len(array.dask.layers) == 1 else None
        )
        self.resident = isinstance(first, np.ndarray | DataNode)

    def read(self, box: Box) -> Array:
        return _dense(self.array[box].compute())

    def footprint(self, slab: Shape) -> int:
        chunk, box = self.size_of(self.grid.largest), self.size_of(slab)
        assembled = box if box > chunk else 0
        # Making a block takes about twice its size again: for a Zarr chunk, the stored and the decoded bytes.
        return assembled if self.resident else assembled + box + 2 * chunk + retained(chunk)

    def keys(self, box: Box) -> tuple[list[Hashable], list[Box]]:
        """The Dask keys of the blocks that make up a box, and where each lies."""
        parts = list(self.grid.overlaps(box))
        keys: list[Hashable] = [
            (self.array.name, *(filled[i] for filled, i in zip(self._filled, part.key, strict=True))) for part in parts
        ]
        return keys, [part.chunk for part in parts]


def assemble(box: Box, places: Sequence[Box], blocks: Sequence[Any]) -> InMemory:
    """A store of one box, from the Dask blocks that fill it."""
    blocks = [_dense(block) for block in blocks]
    for place, block in zip(places, blocks, strict=True):
        if block.shape != extent(place):
            raise BigPCAError(
                f"A block of the Dask array has shape {block.shape}, but its chunks promise {extent(place)}. "
                "Give the right chunks= to the call that made it (such as map_blocks)."
            )
    if len(blocks) == 1:
        return InMemory(blocks[0], box)
    values = np.empty(extent(box), np.result_type(*{block.dtype for block in blocks}))
    for place, block in zip(places, blocks, strict=True):
        values[within(place, box)] = block
    return InMemory(values, box)


def _dense(block: Any) -> Array:
    if isinstance(block, np.ma.MaskedArray):
        return np.ma.filled(block.astype(np.result_type(block.dtype, np.float32)), np.nan)
    if not isinstance(block, np.ndarray):
        raise BigPCAError(
            f"The Dask array's blocks are of type {type(block).__name__}, and bigpca reads dense NumPy blocks. "
            "Convert them with map_blocks."
        )
    return np.asarray(block)
