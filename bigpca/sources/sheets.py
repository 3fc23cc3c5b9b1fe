"""Sample sheets, joined to the observations by name."""

import os
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix import Source
from bigpca.matrix.annotations import as_variable, free_name
from bigpca.matrix.subset import positions_of, spelled
from bigpca.paths import existing_path
from bigpca.sources.csv_layout import GAPS, find_text_layout

_SAMPLE_LINES = 200


def join_metadata(source: Source, axis: int, metadata: Any) -> tuple[Source, Callable[[Array | None], None]]:
    """The source with the sheet's columns, and a check that the observations at some positions, or all, had a row."""
    path = existing_path(metadata) if isinstance(metadata, str | os.PathLike) else None
    sheet, separator = (
        _read(path) if path else (metadata.to_frame() if isinstance(metadata, pd.Series) else metadata, "")
    )
    if not isinstance(sheet, pd.DataFrame):
        raise BigPCAError(f"metadata= is a {type(sheet).__name__}. Give a DataFrame, or the path of a CSV or TSV file.")
    dim = source.dims[axis]
    names = source.coords.indexes.get(dim, pd.RangeIndex(source.store.shape[axis]))
    sheet = _keyed(sheet, names, numbered=dim not in source.coords.indexes or isinstance(names, pd.RangeIndex))
    rows = _rows(names, sheet.index)
    unused = sheet.index.delete(rows[rows >= 0])

    def check(chosen: Array | None) -> None:
        wanted = slice(None) if chosen is None else chosen
        lacking, spare = names[wanted][rows[wanted] < 0], f"{counted(len(unused), 'row')} for no observation"
        if len(lacking):
            raise BigPCAError(
                f"The sample sheet has no row for {counted(len(lacking), 'observation')}: {listing(lacking)}. "
                + (f"It has {spare}: {listing(unused)}. " if len(unused) else "")
                + "Correct the names, leave those out with observations=, or check transpose=."
            )
        if len(unused):
            warn(f"The sample sheet has {spare}: {listing(unused)}.")

    coords = source.coords
    for name, column in sheet.items():
        column = _typed(column, separator) if path else column
        column = column.astype("boolean").fillna(False) if column.dtype.kind == "b" and (rows < 0).any() else column
        values = column.array.take(rows, allow_fill=True, fill_value=False if column.dtype.kind == "b" else None)
        name, variable = str(name), as_variable(dim, pd.Series(values))
        # The sheet was asked for, so its column takes the name from an annotation.
        if name in coords.variables and name not in coords.indexes and not variable.equals(coords.variables[name]):
            coords = coords.rename({name: free_name(name, coords)})
        coords = coords.assign_coords(
            {free_name(name, coords) if name in (*coords.indexes, *source.dims) else name: variable}
        )
    return replace(source, coords=coords, paths=(*source.paths, *([path] if path else []))), check


def _keyed(sheet: pd.DataFrame, names: pd.Index, numbered: bool) -> pd.DataFrame:
    """Index the sheet by whichever of its index and columns holds the most names, and drop rows without one."""
    own = [] if isinstance(sheet.index, pd.RangeIndex) and not numbered else [sheet.index]
    if own and not isinstance(sheet.index, pd.RangeIndex):
        sheet = sheet.reset_index(allow_duplicates=True)
        own = own if own[0].nlevels > 1 else []
    keys = [*own, *(pd.Index(sheet.iloc[:, column]) for column in range(sheet.shape[1]))]
    found = [int((_rows(names, key.unique()) >= 0).sum()) for key in keys]
    if not any(found):
        raise BigPCAError(
            f"No column of the sample sheet holds the observations' names, which are {listing(names, most=3)}. "
            f"Its columns are {listing(sheet.columns)}. Correct the names, or check transpose=."
        )
    best = int(np.argmax(found))
    key = keys[best].to_flat_index()
    rest = sheet.iloc[:, [column for column in range(sheet.shape[1]) if column != best - len(own)]].set_axis(key)
    rest = rest[~(key.isna() | (key.astype(str) == "") | sheet.assign(**{"": key}).astype(str).duplicated().to_numpy())]
    if not rest.index.is_unique:
        repeats = rest.index[rest.index.duplicated()].unique()
        raise BigPCAError(f"The sample sheet has several different rows for {listing(repeats)}. Keep one for each.")
    return rest


def _rows(names: pd.Index, keys: pd.Index) -> Array:
    """Each name's row, or -1. Letter case may differ where that leaves no doubt."""
    rows = positions_of(names, keys)
    if (rows < 0).any() and len(keys):
        ours, theirs = (spelled(a, b).astype(str).str.strip().str.casefold() for a, b in ((names, keys), (keys, names)))
        if theirs.is_unique and ours.nunique() == names.nunique():
            rows = np.where(rows < 0, theirs.get_indexer(ours), rows)
    return rows


def _read(path: Path) -> tuple[pd.DataFrame, str]:
    """Every cell as text, and the separator."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            separator, skip = find_text_layout(list(islice(file, _SAMPLE_LINES)))
            file.seek(0)
            for _ in range(skip):
                file.readline()
            sheet = pd.read_csv(file, sep=separator, dtype=object, na_filter=False, skipinitialspace=True)
    except (OSError, ValueError) as error:
        raise BigPCAError(f"Cannot read the sample sheet {path}: {error}. Save it as CSV or TSV in UTF-8.") from error
    sheet = sheet if isinstance(sheet.index, pd.RangeIndex) else sheet.reset_index()  # R leaves the first name out.
    sheet = sheet.rename(columns=str.strip).apply(lambda column: column.str.strip())
    filled = (sheet != "").to_numpy()
    named = ~sheet.columns.str.startswith("Unnamed: ")
    return sheet.loc[filled.any(axis=1), filled.any(axis=0) | named].reset_index(drop=True), separator


def _typed(column: pd.Series, separator: str) -> pd.Series:
    """Numbers and flags become such. Codes like 007 stay text."""
    cells = column.mask(column.isin(GAPS))
    known = cells.dropna().astype(str)
    if known.str.lower().isin(["true", "false"]).all() and len(known) == len(cells):
        return known.str.lower() == "true"
    numbers = pd.to_numeric(cells if separator == "," or known.empty else cells.str.replace(",", "."), errors="coerce")
    if numbers.count() == len(known) and not known.str.fullmatch(r"0\d+|\d{16,}").any():
        return numbers
    return column.mask(column.isin(["", "NA", "#N/A"])).astype(object)  # "None" may well be a treatment.
