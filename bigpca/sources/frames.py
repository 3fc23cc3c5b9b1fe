"""pandas tables. Their index and columns are the labels; columns that are not numbers can only be annotations."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import listing, warn
from bigpca.matrix import Source
from bigpca.matrix.annotations import free_name
from bigpca.stores import Box, Grid, InMemory


class _Columns(InMemory):
    """A frame of numeric columns, converted a box at a time so that it is never copied whole."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame, self.grid = frame, Grid.regular(frame.shape)
        single = all(getattr(dtype, "numpy_dtype", dtype) == np.float32 for dtype in set(frame.dtypes))
        self.dtype = np.dtype(np.float32 if single else np.float64)

    def read(self, box: Box) -> Array:
        part = self.frame.iloc[box]
        plain = all(isinstance(dtype, np.dtype) for dtype in set(part.dtypes))
        return part.to_numpy(self.dtype) if plain else part.to_numpy(self.dtype, na_value=np.nan)

    def footprint(self, slab: tuple[int, ...]) -> int:
        return self.size_of(slab)


def from_frame(frame: pd.DataFrame) -> Source:
    if "O" in {dtype.kind for dtype in set(frame.dtypes)}:
        frame = frame.infer_objects()
    coords = _with_labels(_with_labels(xr.Dataset(), frame.index, "axis_0"), frame.columns, "axis_1")
    numbers, text = frame.copy(deep=False), {}
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "b":
            coords[str(frame.columns[position])] = "axis_0", frame.iloc[:, position].to_numpy(bool, na_value=False)
        elif dtype.kind not in "iuf":
            column = frame.iloc[:, position]
            text[position] = _describe(column)
            coords.coords[free_name(str(column.name), coords)] = "axis_0", column.to_numpy()
            numbers.isetitem(position, np.zeros(len(frame), np.float32))
    return Source(_Columns(numbers), coords=coords, text=text, is_table=True)


def _with_labels(coords: xr.Dataset, index: pd.Index, dim: str) -> xr.Dataset:
    if isinstance(index, pd.MultiIndex):
        names = [f"{dim}_level_{level}" if name is None else str(name) for level, name in enumerate(index.names)]
        index = index.set_names([free_name(name, coords) for name in names])
        return coords.assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
    values: Any = index if isinstance(index.dtype, np.dtype) else index.to_numpy()
    return coords.assign_coords({dim: (dim, values)})


def unique_names(names: pd.Index, holder: str, noun: str) -> pd.Index:
    """Number the repeats of a name: Pan, Pan-1, Pan-2."""
    if names.is_unique:
        return names
    repeats = names.duplicated()
    warn(f"{holder} repeats the {noun} names {listing(names[repeats].unique())}. Repeats end in -1, -2 and so on.")
    unique, taken, numbers = list(names), set(names), dict.fromkeys(names, 0)
    for position in repeats.nonzero()[0]:
        name = unique[position]
        while unique[position] in taken:
            numbers[name] += 1
            unique[position] = f"{name}-{numbers[name]}"
        taken.add(unique[position])
    return pd.Index(unique)


def _describe(column: pd.Series) -> str:
    """Name a column and the first of its cells that is no number."""
    cells = column.dropna()
    wrong = cells[pd.to_numeric(cells.astype(str), errors="coerce").isna().to_numpy()]
    if wrong.empty:
        return f"{str(column.name)!r} has dtype {column.dtype}"
    return f"{str(column.name)!r} has {str(wrong.iloc[0])[:40]!r} in row {str(wrong.index[0])!r}"
