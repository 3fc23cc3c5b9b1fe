"""pandas tables. Their index and columns are the labels; columns that are not numbers can only be annotations."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import listing, warn
from bigpca.matrix import Source
from bigpca.matrix.annotations import as_variable, free_name
from bigpca.stores import Box, Grid, InMemory, Store

_NUMERIC = re.compile(
    r"\s*[<>~($€£¥]?\s*[-+\u2212]?[$€£]?[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?\s*([%)€*°]|\s[^\d\s]{1,5})?\s*",
    re.IGNORECASE,
)
_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2}(\d{2})?|\d{4}\.\d{1,2}\.\d{1,2}")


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
    others = {at: frame.iloc[:, at] for at, dtype in enumerate(frame.dtypes) if dtype.kind not in "iuf"}
    numbers = frame.copy(deep=False)
    for position in (at for at, column in others.items() if column.dtype.kind != "b"):
        numbers.isetitem(position, np.zeros(len(frame), np.float32))
    return table_source(_Columns(numbers), frame.index, frame.columns, others)


def table_source(
    store: Store, rows: pd.Index, columns: pd.Index, others: Mapping[int, pd.Series], faults: Mapping[int, str] = {}
) -> Source:
    """``others`` has the columns of flags and of text by position, and ``faults`` describes bad cells."""
    coords = _with_labels(_with_labels(xr.Dataset(), rows, "axis_0"), columns, "axis_1")
    text, usual = dict(faults), np.ones(len(columns), bool)
    for position, column in others.items():
        name = str(columns[position])
        if column.dtype.kind == "b":
            coords[name] = "axis_0", column.to_numpy(bool, na_value=False)
            continue
        text[position] = text.get(position) or describe(name, column.set_axis(rows))
        usual[position] = _meant_as_numbers(column)
        coords.coords[free_name(name, coords)] = as_variable("axis_0", column.reset_index(drop=True))
    return Source(
        store, coords=coords, text=text, usual=None if usual.all() or not usual.any() else usual, is_table=True
    )


def _meant_as_numbers(column: pd.Series) -> bool:
    """Going by a sample. Numbers with units, signs or thousands' marks count, so that they are not left out unseen."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype | pd.PeriodDtype):
        return False
    cells = column.dropna()
    counts = cells.iloc[:: 1 + len(cells) // 2000].astype(str).value_counts()
    counts = counts[np.array([any(map(str.isalnum, cell)) for cell in counts.index], bool)]  # A dash is for a gap.
    numeric = np.array([bool(_NUMERIC.fullmatch(cell) and not _DATE.fullmatch(cell)) for cell in counts.index], bool)
    # A word for a gap, such as "n.d.", may well be the commonest cell.
    return bool(numeric.any() and (2 * counts[numeric].sum() >= counts.sum() or 2 * numeric.sum() > len(numeric)))


def _with_labels(coords: xr.Dataset, index: pd.Index, dim: str) -> xr.Dataset:
    if isinstance(index, pd.MultiIndex):
        names = [f"{dim}_level_{level}" if name is None else str(name) for level, name in enumerate(index.names)]
        index = index.set_names([free_name(name, coords) for name in names])
        return coords.assign_coords(xr.Coordinates.from_pandas_multiindex(index, dim))
    values: Any = index if isinstance(index.dtype, np.dtype) else index.to_numpy()
    return coords.assign_coords({dim: (dim, values)})


def as_numbers(cells: pd.Series, decimal: str) -> Array:
    """NaN for what is no number."""
    text = cells.astype(str).astype(object)
    if decimal == ",":
        text = text.str.replace(".", "!", regex=False).str.replace(",", ".", regex=False)
    return pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan)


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


def describe(name: str, column: pd.Series, decimal: str = ".") -> str:
    """Name a column and the first of its cells that is no number."""
    cells = column.dropna()
    cells = cells[:100] if np.isnan(as_numbers(cells[:100], decimal)).any() else cells
    wrong = cells[np.isnan(as_numbers(cells, decimal))]
    if wrong.empty:
        return f"{name!r} has dtype {column.dtype}"
    return f"{name!r} has {str(wrong.iloc[0])[:40]!r} in row {str(wrong.index[0])!r}"
