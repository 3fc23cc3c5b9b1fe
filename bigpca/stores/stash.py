"""A compact copy of a sparse matrix, for jobs that read it many times."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.sparse import Sparse, narrowed
from bigpca.stores.base import Slab, Store
from bigpca.stores.compressed import Compressed
from bigpca.stores.grid import Box, Grid, Shape
from bigpca.stores.shelf import Shelf, Shelved, fetch


class Packed(NamedTuple):
    """One tile on a shelf."""

    lengths: Array
    indices: Shelved
    data: Shelved


def index_dtype(width: int) -> np.dtype[Any]:
    return np.dtype(np.uint16 if width <= 2**16 else np.uint32)


def pack(shelf: Shelf, tiles: Iterable[Sparse]) -> list[Packed]:
    # Small arrays that outlived their tiles would split the freed blocks, and the heap would grow with each chunk.
    name, lengths, shelved = uuid.uuid4().hex, bytearray(), []
    for tile in tiles:
        start = len(lengths)
        lengths += np.diff(tile.indptr).astype(np.int32).tobytes()
        indices = tile.indices.astype(index_dtype(tile.width), copy=False)
        shelved.append((start, len(tile), shelf.put(indices, name), shelf.put(narrowed(tile.data), name)))
    return [Packed(np.frombuffer(lengths, np.int32, count, start), *rest) for start, count, *rest in shelved]


class Stash(Compressed):
    """All the tiles of a matrix, in order."""

    def __init__(self, shape: Shape, major: int, dtype: np.dtype[Any], shelf: Shelf, tiles: Sequence[Packed]) -> None:
        indptr = np.concatenate([[0], *(tile.lengths for tile in tiles)], dtype=np.int64)
        np.cumsum(indptr, out=indptr)
        filled = [(tile, count) for tile in tiles if (count := int(tile.lengths.sum()))]
        grid = Grid.ragged([[count for _, count in filled]])
        indices = _Pieces(grid, index_dtype(shape[1 - major]), [tile.indices for tile, _ in filled])
        data = _Pieces(grid, dtype, [tile.data for tile, _ in filled])
        super().__init__(shape, major, indptr, indices, data, "a temporary copy", trusted=True)
        self.held, self._folder = shelf.used + self.held, shelf.folder

    def remove(self) -> None:
        if self._folder is not None:
            self._folder.remove()


class _Pieces(Store):
    """A one-dimensional store whose chunks come each in its own narrow dtype."""

    resident = True

    def __init__(self, grid: Grid, dtype: np.dtype[Any], pieces: Sequence[Shelved]) -> None:
        self.grid, self.dtype, self.pieces = grid, dtype, pieces

    def streams(self, box: Shape) -> bool:
        return True

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        for (number,), (chunk,), shared in self.grid.overlaps(box):
            for (part,) in self.cut(shared, size):
                yield Slab(
                    (part,), fetch(self.pieces[number], slice(part.start - chunk.start, part.stop - chunk.start))
                )

    def footprint(self, slab: Shape) -> int:
        return self.size_of(slab)


class Promised(Store):
    """What a plan knows of a stash before it is made."""

    resident = continuous = True

    def __init__(self, like: Store, shape: Shape, major: int, entries: int) -> None:
        assert like.sparsity is not None
        self.dtype, self.grid = like.dtype, Grid.bands(shape, major, range(0, shape[major], -(-shape[major] // 128)))
        self.held = 8 * shape[major]
        self.sparsity = like.sparsity._replace(
            major=major, entries=entries, share=1, longest=min(entries, shape[1 - major])
        )

    def footprint(self, slab: Shape) -> int:
        assert self.sparsity is not None
        return 24 * self.sparsity.slab(slab[0])
