"""Tell a Zarr store that has lost chunks from one that omits those which hold only the fill value."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.engine import Engine, Sweep
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Matrix
from bigpca.stores import Box, Slab, extent
from bigpca.stores.grid import Shape, within
from bigpca.stores.zarr_chunks import ZarrChunks

_FIRST_LOOK = 3  # Chunks of each band. They clear most healthy stores.
_UNLIKELY = 8  # Fewer values may all be the fill value by chance.
_SLAB = 2**20  # Elements.


class _Filled(NamedTuple):
    """For each band of features, by the key of its files: which of them hold the fill value somewhere."""

    bands: dict[Shape, Array]

    def merge(self, other: Self) -> Self:
        joined = {key: flags | self.bands.get(key, False) for key, flags in other.bands.items()}
        return type(self)(self.bands | joined)


def check_holes(matrix: Matrix, engine: Engine, allowed: bool) -> None:
    """Refuse an absent chunk of features that never have the fill value in the chunks that are there."""
    for store in matrix.store.backing:
        assert isinstance(store, ZarrChunks)
        absent = store.list_absent()
        store.absent = absent if allowed else absent or frozenset()  # Without a listing, any absent chunk is lost.
        if store.absent and not allowed and store.shape == matrix.store.shape:
            _check(store, sorted(store.absent), matrix, engine)


def _check(store: ZarrChunks, absent: Sequence[Shape], matrix: Matrix, engine: Engine) -> None:
    (axis,), files = matrix.observations.axes, store.files
    holes: dict[Shape, list[Shape]] = defaultdict(list)
    for key in absent:
        if matrix.observations.touches(files.box(key)) and matrix.features.touches(files.box(key)):
            holes[_band(key, axis)].append(key)
    unread = {
        band: [
            key
            for row in range(len(files.starts[axis]))
            if (key := _in_band(band, axis, row)) not in (store.absent or ())
        ]
        for band in holes
    }
    # Features that are absent throughout, such as land, leave nothing to compare with.
    unread, filled = {band: keys for band, keys in unread.items() if keys}, _Filled({})
    for first_look in (True, False):
        keys = [
            key for keys in unread.values() for key in (keys[:: -(-len(keys) // _FIRST_LOOK)] if first_look else keys)
        ]
        if keys:
            filled = filled.merge(_look(store, [files.box(key) for key in keys], axis, engine))
        unread = {
            band: keys
            for band, keys in unread.items()
            if _unlikely(matrix, [files.box(key) for key in holes[band]], filled.bands[band]) >= _UNLIKELY
        }
    if damaged := [key for band in unread for key in holes[band]]:
        others = f", and {counted(len(damaged) - 1, 'other')}" if damaged[1:] else ""
        raise BigPCAError(
            f"{store.name} lacks chunk {store.metadata.encode_chunk_key(min(damaged))}{others}. Zarr would read that "
            f"as {store.fill}, in features that have that value nowhere else, so the store looks incomplete. "
            "Copy or write it again or, if those values are meant, set allow_holes=True."
        )


def _band(key: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    return (*key[:axis], *key[axis + 1 :])


def _in_band(band: Shape, axis: int, row: int) -> Shape:
    return (*band[:axis], row, *band[axis:])


def _unlikely(matrix: Matrix, holes: Sequence[Box], filled: Array) -> int:
    """The most values that one of these holes has in chosen features which are never the fill value."""
    _, taken = matrix.features.locate(holes[0])
    never = ~filled.ravel() if taken is None else ~filled.ravel()[taken]
    return int(never.sum()) * max(extent(box)[matrix.observations.axes[0]] for box in holes)


def _look(store: ZarrChunks, files: Sequence[Box], axis: int, engine: Engine) -> _Filled:
    shape, resources = store.grid.largest, engine.resources
    rows = max(1, min(shape[0], _SLAB * shape[0] // int(np.prod(shape)))) if store.streams(shape) else None
    slab = (rows or shape[0], *shape[1:])
    threads = max(1, min(resources.threads, resources.memory // 2 // (store.footprint(slab) + store.size_of(slab))))
    sweep = Sweep(store.grid, threads * max(1, resources.workers), threads, rows)
    boxes = [part.chunk for box in files for part in store.grid.overlaps(box)]
    return engine.fold(store, sweep, boxes, partial(_filled, store, axis), None)


def _filled(store: ZarrChunks, axis: int, slabs: Iterator[Slab]) -> _Filled:
    bands: dict[Shape, Array] = {}
    for box, values in slabs:
        ((key, file, _),) = store.files.overlaps(box)
        flags = bands.setdefault(_band(key, axis), np.zeros(_band(extent(file), axis), bool))
        flags[_band(within(box, file), axis)] |= store.is_fill(values).any(axis=axis)
    return _Filled(bands)
