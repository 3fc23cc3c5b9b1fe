"""Which axes of a store are observations and which are features."""

import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing
from bigpca.matrix.annotations import CATEGORIES, as_series, free_name
from bigpca.stores import Box, Sparsity, Store

Where = slice | Array  # Rising positions along one side of the matrix.

# Attribute of a coordinate that stands for a subset of an unlabelled axis: that axis's full length.
POSITIONS = "positions_among"
_AS_OBJECT = 160  # Bytes for a name and its place in a hash table.


class Side(NamedTuple):
    """The stored axes that make up the observations, or the features, flattened in C order."""

    axes: tuple[int, ...]
    shape: tuple[int, ...]
    chosen: Array | None = None  # Rising flat positions of a subset.

    @property
    def size(self) -> int:
        return math.prod(self.shape) if self.chosen is None else len(self.chosen)

    def narrowed(self, keep: Array) -> Self:
        """The side with only some of its entries, by a mask over those that it has."""
        kept = np.flatnonzero(keep)
        return self if keep.all() else self._replace(chosen=kept if self.chosen is None else self.chosen[kept])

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


def is_packed_text(coords: xr.Dataset, name: Any) -> bool:
    """Whether a coordinate is held by Arrow, and becomes objects only when its values are asked for."""
    return name in coords.dims and getattr(getattr(coords.indexes.get(name), "dtype", None), "storage", "") == "pyarrow"


def unpacked_bytes(coords: xr.Dataset) -> int:
    """What such text takes besides, once it is matched or joined by name."""
    return sum(_AS_OBJECT * length for dim, length in coords.sizes.items() if is_packed_text(coords, dim))


def label_bytes(coords: xr.Dataset) -> int:
    """Roughly what coordinates take in memory, judging Python objects by a sample."""
    total = 0
    for name, variable in coords.variables.items():
        if is_packed_text(coords, name):
            total += coords.indexes[name].nbytes
        elif variable.dtype.kind == "O" and variable.size and CATEGORIES not in variable.attrs:
            sample = variable[(slice(None, None, max(1, len(variable) // 100)),) if variable.ndim else ()].values
            total += int(variable.size * np.mean([sys.getsizeof(label) + 16 for label in sample.ravel()[:1000]]))
        else:
            total += variable.nbytes
    return total


def subset_coords(coords: xr.Dataset, dim: str, keep: Array) -> xr.Dataset:
    """Mask a dimension. If it has no labels, its positions become them."""
    chosen = np.flatnonzero(keep)
    coords = coords.isel({dim: chosen}, missing_dims="ignore")
    return coords if dim in coords.coords else coords.assign_coords({dim: (dim, chosen, {POSITIONS: len(keep)})})


@dataclass(frozen=True)
class Labels:
    """Dimension names and coordinates of a matrix. A field keeps its whole grid: ``cells`` is its subset, if any."""

    observation_dim: str
    feature_sizes: Mapping[str, int]
    coords: xr.Dataset
    cells: Array | None = None

    def narrowed(self, observations: Array | None, features: Array | None) -> Self:
        """The labels of a subset, by masks."""
        labels = self
        if observations is not None and not observations.all():
            labels = replace(labels, coords=subset_coords(labels.coords, self.observation_dim, observations))
        if features is None or features.all():
            return labels
        if len(self.feature_sizes) > 1:
            return replace(labels, cells=np.flatnonzero(features) if self.cells is None else self.cells[features])
        (dim,) = self.feature_sizes
        return replace(
            labels, feature_sizes={dim: int(features.sum())}, coords=subset_coords(labels.coords, dim, features)
        )

    def annotated(self, columns: Mapping[str, Array]) -> Self:
        """With more coordinates of the observations. Any that have those names get an underscore."""
        coords = self.coords
        for name, values in columns.items():
            coords = coords.rename({name: free_name(name, coords)}) if name in coords.variables else coords
            coords = coords.assign_coords({name: (self.observation_dim, values)})
        return replace(self, coords=coords)

    def annotation(self, name: str, user: str, complete: bool = True) -> Any:
        """A coordinate of the observations, as numbers or else as a ``pandas.Categorical``. Gaps are refused."""
        known = [str(key) for key, v in self.coords.variables.items() if v.dims == (self.observation_dim,)]
        if name not in known:
            raise BigPCAError(
                f"{user} needs the annotation {name!r}, and the observations have {listing(known, most=20) or 'none'}. "
                "Correct the name, or add it with metadata=."
            )
        column = as_series(self.coords.variables[name])
        if complete and len(gaps := np.flatnonzero(column.isna())):
            raise BigPCAError(
                f"{user} needs the annotation {name!r}, which is missing for {counted(len(gaps), 'observation')}: "
                f"{listing([self.observation_name(i) for i in gaps[:8]], len(gaps))}. "
                "Fill it in, or leave those out with observations=."
            )
        return column.to_numpy() if column.dtype.kind in "iufmM" else pd.Categorical(column)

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
    given_dtype: np.dtype[Any] | None = None  # Where the store is not the one that the user gave.
    spare: int = 0  # The part of ``held`` that is allowed for, but not expected.

    @classmethod
    def of_rows(cls, store: Store, labels: Labels, like: "Matrix") -> Self:
        """A whole store of observations by features, which was made from another matrix."""
        sides = Side((0,), store.shape[:1]), Side((1,), store.shape[1:])
        return cls(store, *sides, labels, like.paths, like.held, like.input_dtype, like.spare)

    @property
    def input_dtype(self) -> np.dtype[Any]:
        return self.store.dtype if self.given_dtype is None else self.given_dtype

    @property
    def sparsity(self) -> Sparsity | None:
        """That of the subset, with observations as axis 0."""
        if (stored := self.store.sparsity) is None:
            return None
        shares = self.shape[0] / self.observations.shape[0], self.shape[1] / self.features.shape[0]
        return stored.subset(int(stored.major in self.features.axes), self.shape, shares)

    def narrowed(self, observations: Array | None = None, features: Array | None = None) -> Self:
        """A subset, by masks."""
        return replace(
            self,
            observations=self.observations if observations is None else self.observations.narrowed(observations),
            features=self.features if features is None else self.features.narrowed(features),
            labels=self.labels.narrowed(observations, features),
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.observations.size, self.features.size

    @property
    def tall(self) -> bool:
        return self.observations.size >= self.features.size
