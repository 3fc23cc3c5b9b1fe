"""CSR and CSC matrices, whose indices and values lie in any one-dimensional stores."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.sparse import MOST_WIDTH, Sparse, float_dtype
from bigpca.errors import BigPCAError
from bigpca.stores.base import Slab, Sparsity, Store
from bigpca.stores.grid import Box, Grid, Shape, band
from bigpca.stores.memory import InMemory

ENTRIES_PER_LINE = 64  # A slab has at most one line for so many of the entries that it may hold.
_BANDS, _LARGEST_BAND = 128, 2**22


class Compressed(Store):
    """The lines along axis ``major``, from ``first`` on. They are checked as they are read, unless ``trusted``."""

    continuous = True
    sparsity: Sparsity

    def __init__(
        self,
        shape: Shape,
        major: int,
        indptr: Array,
        indices: Store,
        data: Store,
        name: object,
        first: int = 0,
        trusted: bool = False,
    ) -> None:
        self.indices, self.data, self.name, self.first, self.trusted = indices, data, name, first, trusted
        self.indptr, self.width = self._pointers(np.ascontiguousarray(indptr), shape[major]), shape[1 - major]
        if max(shape) > MOST_WIDTH:
            raise BigPCAError(f"{name} has shape {shape}, and a sparse side is limited to {MOST_WIDTH:,}. Split it.")
        self.dtype, self.resident, self.pace = data.dtype, data.resident, data.pace
        self.backing = (*indices.backing, *data.backing)
        self.sparsity = Sparsity(major, int(self.indptr[-1]), self._longest())
        self.held = 0 if self.resident and not trusted else self.indptr.nbytes
        edges = np.append(np.arange(0, shape[major], shape[major] // 2**16 + 1), shape[major])
        self.grid = even_bands(shape, major, edges, self.indptr[edges].astype(np.int64))

    @classmethod
    def of_scipy(cls, matrix: Any, name: object, first: int = 0) -> Self:
        """A CSR or CSC matrix is read in place."""
        indices, data = InMemory(matrix.indices), InMemory(matrix.data)
        return cls(matrix.shape, int(matrix.format == "csc"), matrix.indptr, indices, data, name, first)

    def footprint(self, slab: Shape) -> int:
        entries = self.sparsity.slab(slab[0])
        pieces = sum(store.footprint((entries,)) for store in (self.indices, self.data))
        return pieces + 16 * entries

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        assert size is not None
        major, indptr = self.sparsity.major, self.indptr
        start, stop = box[major].start - self.first, box[major].stop - self.first
        span, most = slice(int(indptr[start]), int(indptr[stop])), self.sparsity.slab(size)
        with ExitStack() as stack:
            indices = _taker(self.indices, span, most, self._index_dtype(), stack)
            data = _taker(self.data, span, most, float_dtype(self.dtype), stack)
            while start < stop:
                reach = indptr.dtype.type(min(int(indptr[start]) + size, span.stop))  # Or NumPy would convert them all.
                end = int(np.searchsorted(indptr, reach, "right")) - 1
                end = max(start + 1, min(end, stop, start + size // ENTRIES_PER_LINE))
                pointers = (indptr[start : end + 1] - indptr[start]).astype(np.int64)
                lines = slice(self.first + start, self.first + end)
                arrays = pointers, indices(int(pointers[-1])), data(int(pointers[-1]))
                yield Slab(band(self.shape, major, lines), self._tile(arrays, lines))
                start = end

    def _index_dtype(self) -> str:
        return self.indices.dtype.str if self.trusted else "i4" if np.can_cast(self.indices.dtype, np.int32) else "i8"

    def _tile(self, arrays: tuple[Array, Array, Array], lines: slice) -> Sparse:
        try:
            return Sparse(*arrays, self.width) if self.trusted else Sparse.checked(*arrays, self.width)
        except IndexError as error:
            noun = ("rows", "columns")[self.sparsity.major]
            where = f"{noun} {lines.start:,} to {lines.stop - 1:,}"
            raise self._corrupt(f"{where} hold the index {error}, outside 0 to {self.width - 1:,}") from error

    def _pointers(self, indptr: Array, lines: int) -> Array:
        if indptr.dtype.kind not in "iu" or self.indices.dtype.kind not in "iu":
            raise self._corrupt("its indptr and indices are not both whole numbers")
        if indptr.shape != (lines + 1,):
            raise self._corrupt(f"its indptr has {indptr.size:,} entries, and its shape calls for {lines + 1:,}")
        if len(self.indices.shape) != 1 or self.indices.shape != self.data.shape:
            raise self._corrupt(f"its indices have shape {self.indices.shape}, and its data {self.data.shape}")
        # SciPy may keep spare room after the last entry; a file has none.
        spare = self.data.resident and indptr[-1] < self.data.shape[0]
        if indptr[0] != 0 or (indptr[-1] != self.data.shape[0] and not spare):
            raise self._corrupt(
                f"its indptr runs from {indptr[0]:,} to {indptr[-1]:,}, and it stores {self.data.shape[0]:,} values"
            )
        return indptr

    def _longest(self) -> int:
        """A stretch at a time, since there may be as many pointers as values."""
        longest = 0
        for start in range(0, len(self.indptr) - 1, 2**18):
            lengths = np.diff(self.indptr[start : start + 2**18 + 1].astype(np.int64))
            if lengths.min() < 0:
                raise self._corrupt(f"its indptr falls at position {start + int((lengths < 0).argmax()) + 1:,}")
            longest = max(longest, int(lengths.max()))
        return longest

    def _corrupt(self, cause: str) -> BigPCAError:
        return BigPCAError(f"The sparse matrix in {self.name} is corrupt: {cause}. Copy, write or build it again.")


def even_bands(shape: Shape, major: int, edges: Array, entries: Array) -> Grid:
    """Bands of about equal work, cut at some of ``edges``, before each of which lie so many ``entries``."""
    work = entries[:-1] + 8 * edges[:-1]
    step = max(1, min(int(entries[-1] + 8 * edges[-1]) // _BANDS, _LARGEST_BAND))
    return Grid.bands(shape, major, edges[np.flatnonzero(np.diff(work // step, prepend=-1))].tolist())


def _taker(store: Store, span: slice, most: int, dtype: Any, stack: ExitStack) -> Callable[[int], Array]:
    """A function that gives the next values of a one-dimensional store. They last until its next call."""
    if isinstance(store, InMemory):
        edges = [span.start]

        def take_in_place(count: int) -> Array:
            edges.append(edges[-1] + count)
            return np.ascontiguousarray(store.read((slice(*edges[-2:]),)), dtype)

        return take_in_place
    buffer, fill = np.empty(most, dtype), stack.enter_context(store.in_order(span, most))

    def take(count: int) -> Array:
        fill(buffer[:count])
        return buffer[:count]

    return take
