"""Which axes of a store are observations and which are features, and how its slabs become tiles."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bigpca.blocks import Array
from bigpca.stores import Box, Slab, Store

Where = slice | Array  # Rising positions along one side of the matrix.

# Attribute of a coordinate that stands for a subset of an unlabelled axis: that axis's full length.
POSITIONS = "positions_among"


class Side(NamedTuple):
    """The stored axes that make up the observations, or the features, flattened in C order."""

    axes: tuple[int, ...]
    shape: tuple[int, ...]
    chosen: Array | None = None  # Rising flat positions of a subset.

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.chosen is None else len(self.chosen)

    def locate(self, box: Box) -> tuple[Where, Array | None]:
        """Where a box's entries lie in the matrix and, if not all are in the subset, which of them are."""
        spans = [box[axis] for axis in self.axes]
        if self.chosen is None and all(s == slice(0, n) for s, n in zip(spans[1:], self.shape[1:], strict=True)):
            inner = math.prod(self.shape[1:])
            return slice(spans[0].start * inner, spans[0].stop * inner), None
        flat = np.ravel_multi_index(np.ix_(*(np.arange(s.start, s.stop) for s in spans)), self.shape).ravel()
        if self.chosen is None:
            return flat, None
        places = np.searchsorted(self.chosen, flat)
        taken = np.flatnonzero(self.chosen.take(places, mode="clip") == flat)
        places = places[taken]
        run = len(places) and places[-1] - places[0] == len(places) - 1
        return slice(int(places[0]), int(places[-1]) + 1) if run else places, None if len(taken) == len(flat) else taken

    def touches(self, box: Box) -> bool:
        """Whether a box holds any of the subset."""
        whole = all(box[axis] == slice(0, n) for axis, n in zip(self.axes, self.shape, strict=True))
        return whole or self.count(box) > 0

    def count(self, box: Box) -> int:
        where, _ = self.locate(box)
        return where.stop - where.start if isinstance(where, slice) else len(where)


class Tile(NamedTuple):
    """Observations by features, C-ordered and free to change. It spans one side, and is ``where`` on the other."""

    where: Where
    values: Array


class Tiler(NamedTuple):
    """Cuts slabs into tiles of up to ``length`` observations (``by_rows``) or features, in one reused buffer."""

    observations: Side
    features: Side
    by_rows: bool
    length: int
    dtype: Any

    @property
    def along(self) -> Side:
        return self.observations if self.by_rows else self.features

    @property
    def across(self) -> Side:
        return self.features if self.by_rows else self.observations

    def __call__(self, slabs: Iterable[Slab]) -> Iterator[Tile]:
        buffer, width = np.empty(self.length * self.across.size, self.dtype), self.across.size
        for slab in slabs:
            where, taken = self.along.locate(slab.box)
            values = np.moveaxis(slab.values, self.observations.axes[0], 0)
            values = values.reshape(len(values), -1)
            values = values if self.by_rows else values.T
            total = len(values) if taken is None else len(taken)
            for start in range(0, total, self.length):
                stop = min(start + self.length, total)
                part = values[start:stop] if taken is None else values[taken[start:stop]]
                part = part if self.across.chosen is None else part[:, self.across.chosen]
                part = part if self.by_rows else part.T
                tile = buffer[: (stop - start) * width].reshape(part.shape)
                _copy(part, tile)
                del part
                yield Tile(
                    slice(where.start + start, where.start + stop) if isinstance(where, slice) else where[start:stop],
                    tile,
                )
            del slab, values  # Or they would stay in memory while the next is read.


def _copy(source: Array, tile: Array) -> None:
    if abs(source.strides[1]) <= abs(source.strides[0]):
        tile[...] = source
        return
    # A transposing copy in narrow strips keeps both ends in cache.
    for start in range(0, tile.shape[1], 64):
        tile[:, start : start + 64] = source[:, start : start + 64]


def label_bytes(coords: xr.Dataset) -> int:
    """Roughly what coordinates take in memory, judging Python objects by a sample."""
    total = 0
    for variable in coords.variables.values():
        if variable.dtype.kind == "O" and variable.size:
            sample = variable[(slice(None, None, max(1, len(variable) // 100)),) if variable.ndim else ()].values
            total += int(variable.size * np.mean([sys.getsizeof(label) + 16 for label in sample.ravel()[:1000]]))
        else:
            total += variable.nbytes
    return total


@dataclass(frozen=True)
class Labels:
    """Dimension names and coordinates of a matrix. A field keeps its whole grid: ``cells`` is its subset, if any."""

    observation_dim: str
    feature_sizes: Mapping[str, int]
    coords: xr.Dataset
    cells: Array | None = None

    @property
    def nbytes(self) -> int:
        return label_bytes(self.coords)

    def observation_name(self, position: int) -> str:
        return self._name(self.observation_dim, position)

    def feature_name(self, position: int) -> str:
        flat = position if self.cells is None else self.cells[position]
        index = np.unravel_index(flat, tuple(self.feature_sizes.values()))
        names = {dim: self._name(dim, int(i)) for dim, i in zip(self.feature_sizes, index, strict=True)}
        return next(iter(names.values())) if len(names) == 1 else ", ".join(f"{d}={n}" for d, n in names.items())

    def _name(self, dim: str, position: int) -> str:
        return str(self.coords.indexes[dim][position] if dim in self.coords.indexes else position)


@dataclass(frozen=True)
class Matrix:
    """The data of one call. ``held`` is the memory that opening it took, and ``paths`` the files behind it."""

    store: Store
    observations: Side
    features: Side
    labels: Labels
    paths: tuple[Path, ...] = ()
    held: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.observations.size, self.features.size

    @property
    def tall(self) -> bool:
        return self.observations.size >= self.features.size
