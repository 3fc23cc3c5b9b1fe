"""Turn CSC into CSR, or the reverse, in bounded memory.

One pass sorts each tile's entries into strips of the other side and shelves them. A strip is then gathered from
every tile, and sorted into lines.
"""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array, sparse_kernels
from bigpca.blocks.sparse import Sparse, float_dtype
from bigpca.stores.base import Slab, Sparsity, Store
from bigpca.stores.compressed import even_bands
from bigpca.stores.grid import Box, Shape, band
from bigpca.stores.shelf import Shelf, Shelved, fetch

STRIPS = 2048
WORKING_BYTES = 64  # For each entry being sorted.


class Sorted(NamedTuple):
    """One tile's entries by strip, and where each strip starts."""

    starts: Array
    entries: Shelved


def entry_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype([("line", np.uint32), ("index", np.uint32), ("value", float_dtype(dtype))])


def sort_into_strips(shelf: Shelf, dtype: np.dtype[Any], tiles: Iterable[tuple[int, Sparse]]) -> list[Sorted]:
    """``tiles`` come with the number of their first line."""
    name, done = uuid.uuid4().hex, []
    for first, tile in tiles:
        step = np.uint32(-(-tile.width // STRIPS))
        starts, order = sparse_kernels.bucket(
            tile.indices.astype(np.uint32, copy=False) // step, -(-tile.width // int(step))
        )
        entries = np.empty(len(order), entry_dtype(dtype))
        entries["line"], entries["value"] = tile.indices[order], tile.data[order]
        entries["index"] = tile.line_of_entries()[order] + np.uint32(first)
        done.append(Sorted(starts.astype(np.uint32), shelf.put(entries.view(f"V{entries.itemsize}"), name)))
    return done


class Turned(Store):
    """The matrix whose tiles were sorted, as lines along ``major``."""

    continuous = True
    sparsity: Sparsity

    def __init__(self, shape: Shape, major: int, dtype: np.dtype[Any], tiles: Sequence[Sorted]) -> None:
        self.dtype, self.tiles, self.step = dtype, tiles, -(-shape[major] // STRIPS)
        self.before = sum(tile.starts.astype(np.int64) for tile in tiles) + np.zeros(1, np.int64)
        self.edges = np.minimum(np.arange(len(self.before)) * self.step, shape[major])
        self.sparsity = Sparsity(major, int(self.before[-1]), shape[1 - major])
        self.grid = even_bands(shape, major, self.edges, self.before)

    def footprint(self, slab: Shape) -> int:
        return WORKING_BYTES * self.sparsity.slab(slab[0])

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        assert size is not None
        major = self.sparsity.major
        start, stop = np.searchsorted(self.edges, [box[major].start, box[major].stop]).tolist()
        while start < stop:
            end = max(start + 1, min(stop, int(np.searchsorted(self.before, self.before[start] + size, "right")) - 1))
            yield from self._strips(start, end, size)
            start = end

    def _strips(self, start: int, end: int, size: int) -> Iterator[Slab]:
        """A strip with too many entries is gathered several times, for some of its lines each time."""
        first, stop, major = int(self.edges[start]), int(self.edges[end]), self.sparsity.major

        def parts() -> Iterator[Array]:
            spans = ((tile.entries, slice(int(tile.starts[start]), int(tile.starts[end]))) for tile in self.tiles)
            return (fetch(*span).view(entry_dtype(self.dtype)) for span in spans)

        cuts = [first, stop]
        if self.before[end] - self.before[start] > size:
            counts = sum(np.bincount(part["line"] - np.uint32(first), minlength=stop - first) for part in parts())
            cuts = [*(first + np.flatnonzero(np.diff(np.cumsum(counts) // size, prepend=-1))).tolist(), stop]
        for low, high in pairwise(cuts):
            chosen = (p[(p["line"] >= low) & (p["line"] < high)] if len(cuts) > 2 else p for p in parts())
            entries = np.concatenate([part.view(f"V{part.itemsize}") for part in chosen]).view(entry_dtype(self.dtype))
            shape = high - low, self.shape[1 - major]
            tile = Sparse.from_entries(entries["line"] - np.uint32(low), entries["index"], entries["value"], shape)
            del entries
            yield Slab(band(self.shape, major, slice(low, high)), tile)
