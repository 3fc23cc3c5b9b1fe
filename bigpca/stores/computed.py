"""Dask arrays, of dense or SciPy sparse blocks."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Iterator
from itertools import islice
from typing import Any

import dask
import numpy as np
import scipy
from dask.task_spec import DataNode

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.libraries import da
from bigpca.stores.base import Sparsity, Store, retained
from bigpca.stores.compressed import Compressed
from bigpca.stores.grid import Box, Grid, Shape, extent, within
from bigpca.stores.memory import InMemory, unmasked

_BLOCK_FOR_WORKERS = "16MB"
_ENTRIES_IN_BOX = 2**21  # Enough to be worth the summary that a task makes of them.
_MOST_JOINED = 8  # Blocks, in case others are fuller than those that were seen.
_NAME = "a block of the Dask array"


class Computed(Store):
    """The engine makes the blocks that ``keys`` names, and a task hands them to ``bound``."""

    def __init__(self, array: da.Array) -> None:
        if not hasattr(array.dask, "layers"):
            raise BigPCAError("bigpca does not read Dask's array expressions. Turn array.query-planning off.")
        self.dask_arrays, self._name, self.dtype = (array,), array.name, array.dtype
        self.grid = self._blocks = Grid.ragged(array.chunks)
        self._filled = [np.flatnonzero(lengths).tolist() for lengths in array.chunks]
        first = (
            array.dask.layers[array.name].get((array.name, *[0] * array.ndim)) if len(array.dask.layers) == 1 else None
        )
        self.resident = isinstance(first, np.ndarray | DataNode)

    def read(self, box: Box) -> Array:
        return _dense(self.dask_arrays[0][box].compute())

    def footprint(self, slab: Shape) -> int:
        chunk, box = self.size_of(self.grid.largest), self.size_of(slab)
        assembled = box if box > chunk else 0
        # Making a block takes about twice its size again: for a Zarr chunk, the stored and the decoded bytes.
        return assembled if self.resident else assembled + box + 2 * chunk + retained(chunk)

    def keys(self, box: Box) -> list[Hashable]:
        return [
            (self._name, *(filled[i] for filled, i in zip(self._filled, part.key, strict=True)))
            for part in self._blocks.overlaps(box)
        ]

    def bound(self, box: Box, blocks: Iterator[Any]) -> Store:
        placed = [(place, _dense(block)) for place, block in self._placed(box, blocks)]
        if len(placed) == 1:
            return InMemory(placed[0][1], box)
        values = np.empty(extent(box), np.result_type(*{block.dtype for _, block in placed}))
        for place, block in placed:
            values[within(place, box)] = block
        return InMemory(values, box)

    def _placed(self, box: Box, blocks: Iterator[Any]) -> Iterator[tuple[Box, Any]]:
        places = [part.chunk for part in self._blocks.overlaps(box)]
        for place, block in zip(places, islice(blocks, len(places)), strict=True):
            if np.shape(block) != extent(place):
                raise BigPCAError(
                    f"A block of the Dask array has shape {np.shape(block)}, but its chunks promise {extent(place)}. "
                    "Give the right chunks= to the call that made it (such as map_blocks)."
                )
            yield place, block


class ComputedSparse(Computed):
    """Its lines run along the axis that has more blocks. ``density`` is a guess, from a few blocks."""

    sparsity: Sparsity

    def __init__(self, array: da.Array, density: float) -> None:
        super().__init__(array)
        rows, columns = map(len, self._blocks.starts)
        major = int(columns > rows or (columns == rows and getattr(array._meta, "format", "") == "csc"))
        width, self._density = self.shape[1 - major], density
        self.sparsity = Sparsity(major, int(density * array.size), min(width, int(8 * density * width) + 1))
        bands = self._blocks.joined([1 - major])
        self.grid = bands.grown(
            int(min(_ENTRIES_IN_BOX / density, array.size / 4, _MOST_JOINED * np.prod(bands.largest)))
        )

    def footprint(self, slab: Shape) -> int:
        box = int(self._density * np.prod(self.grid.largest)) * (4 + self.dtype.itemsize)
        # As it is made, converted and joined; other blocks may be fuller than those that were seen.
        return (2 if self.resident else 4) * box + 20 * self.sparsity.slab(slab[0])

    def bound(self, box: Box, blocks: Iterator[Any]) -> Store:
        major = self.sparsity.major
        form, rows = ("csr", "csc")[major], dict[int, list[Any]]()
        for place, block in self._placed(box, blocks):
            rows.setdefault(place[0].start, []).append(block)
        grid = list(rows.values())
        if len(grid) == len(grid[0]) == 1 and getattr(grid[0][0], "format", "") == form:
            whole = grid[0][0]
        else:
            whole = scipy.sparse.block_array([[sound(block, _NAME) for block in row] for row in grid], format=form)
        return Compressed.of_scipy(whole, _NAME, box[major].start)


def sound(matrix: Any, name: str) -> Any:
    """A matrix that SciPy's own compiled loops can safely convert, which check no more than ours do."""
    if getattr(matrix, "format", "") not in ("csr", "csc"):
        try:
            entries = scipy.sparse.coo_array(matrix)
            return scipy.sparse.coo_array((entries.data, entries.coords), entries.shape)  # This checks them.
        except (ValueError, TypeError) as error:
            raise BigPCAError(f"The sparse matrix in {name} is corrupt: {error}. Build it again.") from error
    store = Compressed.of_scipy(matrix, name)
    deque(store.slabs(store.whole, 2**20), maxlen=0)
    return matrix


def portable(store: Store) -> Store:
    """Data in the caller's memory, in a form that can be sent to workers a band at a time."""
    if isinstance(store, Compressed):
        return store  # Its few arrays go to each worker once for each pass.
    values = store.read(store.whole)
    # Bands along the longer side, which is how the passes ask for them.
    chunks = ["auto" if axis == np.argmax(store.shape) else -1 for axis in range(values.ndim)]
    with dask.config.set({"array.chunk-size": _BLOCK_FOR_WORKERS}):
        return Computed(da.from_array(values, chunks=tuple(chunks), name=False))


def _dense(block: Any) -> Array:
    if isinstance(block, np.ma.MaskedArray):
        return unmasked(block, np.result_type(block.dtype, np.float32))
    if scipy.sparse.issparse(block):  # The array's meta said dense, and so the plan has room for that.
        return sound(block, _NAME).toarray()
    if not isinstance(block, np.ndarray):
        raise BigPCAError(
            f"The Dask array's blocks are of type {type(block).__name__}, and bigpca reads NumPy and SciPy sparse "
            "blocks. Convert them with map_blocks."
        )
    return np.asarray(block)
