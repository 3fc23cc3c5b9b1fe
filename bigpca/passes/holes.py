"""Tell a Zarr store that has lost chunks from one that omits those which hold only the fill value."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.engine import Engine, Sweep
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Matrix, Side
from bigpca.passes.session import Session
from bigpca.stores import Box, Slab, extent
from bigpca.stores.grid import Shape, within
from bigpca.stores.zarr_chunks import ZarrChunks

_FIRST_LOOK = 3  # Chunks of each band. They clear most healthy stores.
_UNLIKELY = 8  # Fewer values may all be the fill value by chance.
_SLAB = 2**20  # Elements.


class _Fills(NamedTuple):
    """For each band of features, by the key of its chunks: which of them hold the fill value somewhere."""

    bands: dict[Shape, Array]

    def merge(self, other: Self) -> Self:
        joined = {key: flags | self.bands.get(key, False) for key, flags in other.bands.items()}
        return type(self)(self.bands | joined)


def checked_for_holes(session: Session, matrix: Matrix) -> Matrix:
    """Refuse an absent chunk of features that never have the fill value in the chunks that are there."""
    engine, allowed = session.engine, session.options.allow_holes
    for store in () if session.forecast else matrix.store.backing:
        assert isinstance(store, ZarrChunks)
        files = store.list_absent()
        store.absent = files if allowed else files or frozenset()  # Without a listing, any absent chunk is lost.
        if allowed or files is None or len(store.shape) < 2 or not (holes := store.holes()):
            continue
        verdicts = [_damaged(store, holes, *sides, engine) for sides in _readings(store, matrix)]
        if verdicts and all(verdicts):
            damaged = sorted(verdicts[0])
            others = f", and {counted(len(damaged) - 1, 'other')}" if damaged[1:] else ""
            why = "it was written whole" if store.written_whole else "its features have that value nowhere else"
            raise BigPCAError(
                f"{store.name} lacks {store.describe(damaged[0])}{others}. Zarr would read that as {store.fill}, but "
                f"{why}. Copy or write the store again or, if those values are meant, set allow_holes=True."
            )
    return matrix


def _readings(store: ZarrChunks, matrix: Matrix) -> list[tuple[Side, Side]]:
    """The store's observations and features. Behind another library's array, they are known by name or by length."""
    if not store.indirect:
        return [(matrix.observations, matrix.features)]
    shape, axes = store.shape, range(len(store.shape))
    guesses = (
        [axis for axis, name in enumerate(store.dimension_names) if name == matrix.labels.observation_dim],
        [axis for axis in axes if _band(shape, axis) == matrix.features.shape],
        [axis for axis in axes if shape[axis] == matrix.observations.shape[0]],
    )
    found: list[int] = next(filter(None, guesses), [])
    return [(Side((a,), (shape[a],)), Side(_band(tuple(axes), a), _band(shape, a))) for a in found]


def _damaged(store: ZarrChunks, absent: Collection[Shape], rows: Side, features: Side, engine: Engine) -> list[Shape]:
    (axis,), grid = rows.axes, store.grid
    holes: dict[Shape, list[Shape]] = defaultdict(list)
    for key in sorted(absent):
        if rows.touches(grid.box(key)) and features.touches(grid.box(key)):
            holes[_band(key, axis)].append(key)
    if store.written_whole:
        return [key for keys in holes.values() for key in keys]

    def present(band: Shape) -> list[Box]:
        keys = ((*band[:axis], row, *band[axis:]) for row in range(len(grid.starts[axis])))
        return [grid.box(key) for key in keys if key not in absent]

    def unlikely(band: Shape) -> bool:
        _, taken = features.locate(grid.box(holes[band][0]))
        never = int((~fills.bands[band].ravel()[slice(None) if taken is None else taken]).sum())
        return never * max(extent(grid.box(key))[axis] for key in holes[band]) >= _UNLIKELY

    # Features that are absent throughout, such as land, leave nothing to compare with.
    suspects, fills = {band: boxes for band in holes if (boxes := present(band))}, _Fills({})
    for most in (_FIRST_LOOK, grid.n_boxes):
        if boxes := [box for boxes in suspects.values() for box in boxes[:: -(-len(boxes) // most)]]:
            fills = fills.merge(_look(store, boxes, axis, engine))
        suspects = {band: boxes for band, boxes in suspects.items() if unlikely(band)}
    return [key for band in suspects for key in holes[band]]


def _band(key: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    return (*key[:axis], *key[axis + 1 :])


def _look(store: ZarrChunks, boxes: Sequence[Box], axis: int, engine: Engine) -> _Fills:
    shape, resources = store.grid.largest, engine.resources
    rows = max(1, min(shape[0], _SLAB // math.prod(shape[1:]))) if store.streams(shape) else None
    slab = (rows or shape[0], *shape[1:])
    threads = max(1, min(resources.threads, resources.memory // 2 // (store.footprint(slab) + store.size_of(slab))))
    sweep = Sweep(store.grid, threads * max(1, resources.workers), threads, rows)
    return engine.fold(store, sweep, boxes, partial(_find_fills, store, axis), None)


def _find_fills(store: ZarrChunks, axis: int, slabs: Iterator[Slab]) -> _Fills:
    bands: dict[Shape, Array] = {}
    for box, values in slabs:
        ((key, chunk, _),) = store.grid.overlaps(box)
        flags = bands.setdefault(_band(key, axis), np.zeros(_band(extent(chunk), axis), bool))
        flags[_band(within(box, chunk), axis)] |= store.is_fill(values).any(axis=axis)
    return _Fills(bands)
