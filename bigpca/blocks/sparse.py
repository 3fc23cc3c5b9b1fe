"""A sparse tile."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import scipy

from bigpca.blocks import Array, sparse_kernels

MOST_WIDTH = 2**31 - 1


@dataclass(frozen=True)
class Sparse:
    """Compressed lines, which are the rows of a tile. Its arrays may be the user's own: never write to them.

    ``indptr`` is int64 from 0, ``indices`` uint16 or uint32, and ``data`` float32 or float64. Within a line, indices
    are distinct but in any order.
    """

    indptr: Array
    indices: Array
    data: Array
    width: int

    @classmethod
    def checked(cls, indptr: Array, indices: Array, data: Array, width: int) -> Self:
        """From sound pointers and any indices: repeats are summed, and an index out of range is an IndexError."""
        unsigned = indices.view(f"u{indices.itemsize}")  # A negative index becomes a huge one.
        if len(indices) and unsigned.max() >= width:
            raise IndexError(indices[unsigned.argmax()])
        tile = cls(indptr, unsigned.astype(np.uint32, copy=False), data, width)
        if not sparse_kernels.has_repeats(tile.indptr, tile.indices, width):
            return tile
        summed = tile._scipy().copy()
        summed.sum_duplicates()
        return cls._from_scipy(summed)

    @classmethod
    def from_dense(cls, values: Array) -> Self:
        return cls._from_scipy(scipy.sparse.csr_array(values))

    @classmethod
    def from_entries(cls, lines: Array, indices: Array, data: Array, shape: tuple[int, int]) -> Self:
        indptr, order = sparse_kernels.bucket(lines, shape[0])
        return cls(indptr, indices[order], data[order], shape[1])

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.indptr, self.indices, self.data

    def with_data(self, data: Array) -> Self:
        return replace(self, data=data)

    def __getitem__(self, lines: slice | Array) -> Self:
        if not isinstance(lines, slice):
            return self._from_scipy(self._scipy()[lines])
        start, stop, _ = lines.indices(len(self))
        entries = slice(self.indptr[start], self.indptr[stop])
        return type(self)(
            self.indptr[start : stop + 1] - entries.start, self.indices[entries], self.data[entries], self.width
        )

    def pieces(self, lines: int) -> Iterator[tuple[int, Self]]:
        """Runs of so many lines, each with the number of its first."""
        return ((start, self[start : start + lines]) for start in range(0, len(self), lines))

    def columns(self, picker: "Picker") -> Self:
        indptr, indices, data = sparse_kernels.take_columns(*self.arrays, picker.places)
        return type(self)(indptr, indices, data, picker.width)

    def dense(self, out: Array | None = None) -> Array:
        out = np.empty(self.shape) if out is None else out
        sparse_kernels.densify(*self.arrays, out)
        return out

    def line_of_entries(self) -> Array:
        return np.repeat(np.arange(len(self), dtype=np.uint32), np.diff(self.indptr))

    def line_sums(self) -> Array:
        return sparse_kernels.line_sums(self.indptr, self.data)

    def column_sums(self) -> Array:
        return sparse_kernels.column_sums(self.indices, self.data, self.width)

    def scaled(self, factors: Array) -> Self:
        """Each line times its factor, in float64."""
        return self.with_data(sparse_kernels.scale_lines(self.indptr, self.data, factors))

    def _scipy(self) -> Any:
        return scipy.sparse.csr_array((self.data, self.indices.astype(np.int32), self.indptr), self.shape)

    @classmethod
    def _from_scipy(cls, matrix: Any) -> Self:
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data, matrix.shape[1])


Values = Array | Sparse


class Picker:
    """Takes some of ``among`` columns, in a given order, from dense and sparse tiles alike."""

    def __init__(self, chosen: Array, among: int, in_place: bool = False) -> None:
        """``in_place`` leaves a sparse tile's chosen columns where they are, and empties the others."""
        self.chosen, self.width = chosen, among if in_place else len(chosen)
        self.places = np.full(among, -1, np.int32)
        self.places[chosen] = chosen if in_place else np.arange(len(chosen))

    def __call__(self, values: Values) -> Any:
        return values.columns(self) if isinstance(values, Sparse) else values.take(self.chosen, axis=1)


class Splitter:
    """Parts sparse tiles into a dense array of their ``full`` columns, and the rest."""

    _ELEMENTS = 2**16

    def __init__(self, full: Array) -> None:
        self.full = Picker(np.flatnonzero(full), len(full))
        self._rest = Picker(np.flatnonzero(~full), len(full), in_place=True)

    def __call__(self, tile: Sparse) -> tuple[Sparse, Iterator[tuple[Array, Sparse]]]:
        """The rest as a whole, and both parts of a few rows at a time."""
        if not self.full.width:
            return tile, iter([(np.empty((len(tile), 0)), tile)])
        full, rest, rows = self.full(tile), self._rest(tile), max(128, self._ELEMENTS // self.full.width)
        return rest, ((piece.dense(), rest[start : start + rows]) for start, piece in full.pieces(rows))


def stored(values: Values) -> Array:
    """The values that a tile holds explicitly."""
    return values.data if isinstance(values, Sparse) else values


def widened(values: Values, width: int) -> Values:
    """With columns of zeros added on the right."""
    if isinstance(values, Sparse):
        return replace(values, width=width)
    return values if values.shape[1] == width else np.pad(values, ((0, 0), (0, width - values.shape[1])))


def float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The narrower of float32 and float64 that holds every value of a dtype."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def narrowed(data: Array) -> Array:
    """The same values in one or two bytes each, if they are counts that fit."""
    for dtype in (np.uint8, np.uint16):
        narrow = np.empty(len(data), dtype)
        if sparse_kernels.fits_exactly(data[:64], narrow[:64]) and sparse_kernels.fits_exactly(data, narrow):
            return narrow
    return data
