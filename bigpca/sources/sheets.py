"""Sample sheets, joined to the observations by name."""

import io
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix import Source
from bigpca.matrix.annotations import as_variable, free_name
from bigpca.matrix.subset import positions_of, spelled
from bigpca.paths import StorageOptions, existing_path, is_path
from bigpca.sources import workbooks
from bigpca.sources.csv_layout import find_text_layout
from bigpca.sources.text_files import lines_of, opened

_SAMPLE_LINES = 200
_GAPS = ("", "NA", "#N/A", "N/A", "n/a", "NaN", "nan")  # "None" may well be a treatment.


def join_metadata(
    source: Source, axis: int, metadata: Any, storage_options: StorageOptions
) -> tuple[Source, Callable[[Array | None], None]]:
    """The source with the sheet's columns, and a check that the observations at some positions, or all, had a row."""
    path = existing_path(metadata, storage_options) if is_path(metadata) else None
    sheet, separator = (
        _read(path) if path else (metadata.to_frame() if isinstance(metadata, pd.Series) else metadata, "")
    )
    if not isinstance(sheet, pd.DataFrame):
        raise BigPCAError(
            f"metadata= is a {type(sheet).__name__}. Give a DataFrame, or the path of a CSV, TSV or Excel file."
        )
    dim = source.dims[axis]
    names = source.coords.indexes.get(dim, pd.RangeIndex(source.store.shape[axis]))
    keyed = _keyed(sheet, names, numbered=dim not in source.coords.indexes or isinstance(names, pd.RangeIndex))
    if keyed is None and source.origins is not None:  # It may have a row for each input of a list.
        keyed = _keyed(sheet, source.origins, numbered=False)
        names = names if keyed is None else source.origins
    if keyed is None:
        raise BigPCAError(
            f"No column of the sample sheet holds the observations' names, which are {listing(names, most=3)}. "
            f"Its columns are {listing(sheet.columns)}. Correct the names, or check transpose=."
        )
    header, sheet = sheet.columns, keyed
    rows = _rows(names, sheet.index)
    unused = sheet.index.delete(rows[rows >= 0])

    def check(chosen: Array | None) -> None:
        wanted = slice(None) if chosen is None else chosen
        lacking, spare = names[wanted][rows[wanted] < 0].unique(), f"{counted(len(unused), 'row')} for no observation"
        if len(lacking):
            raise BigPCAError(
                f"The sample sheet has no row for {counted(len(lacking), 'observation')}: {listing(lacking)}. "
                + (f"It has {spare}: {listing(unused)}. " if len(unused) else "")
                + ("Its first line was read as the header. " if header.isin(lacking).any() else "")
                + "Correct the names, leave those out with observations=, or check transpose=."
            )
        if len(unused):
            warn(f"The sample sheet has {spare}: {listing(unused)}.")

    coords = source.coords
    for name, column in sheet.items():
        column = typed_cells(column, separator) if path else column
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


def _keyed(sheet: pd.DataFrame, names: pd.Index, numbered: bool) -> pd.DataFrame | None:
    """Index the sheet by whichever of its index and columns holds the most names, and drop rows without one."""
    index, default = sheet.index, isinstance(sheet.index, pd.RangeIndex)
    sheet = sheet if default else sheet.reset_index(allow_duplicates=True)
    keys = {column: pd.Index(_hashable(sheet.iloc[:, column])) for column in range(sheet.shape[1])}
    if (default and numbered) or index.nlevels > 1:
        keys = {-1: index.to_flat_index(), **keys}
    found = {column: int((_rows(names, key.unique()) >= 0).sum()) for column, key in keys.items()}
    if not any(found.values()):
        return None
    counters = [column for column in keys if column >= 0 and _numbers_rows(sheet.iloc[:, column])]
    tied = [column for column, count in found.items() if count == max(found.values())]
    best, *rivals = [column for column in tied if column not in counters] or tied
    meant = best < 0 or (best == 0 and not default and (index.name is not None or index.dtype.kind not in "iu"))
    if not meant and (rivals := [c for c in rivals if not keys[c].astype(str).equals(keys[best].astype(str))]):
        raise BigPCAError(
            f"The sample sheet's columns {listing(sheet.columns[[best, *rivals]])} all hold the observations' names, "
            "in different rows. Keep only one of them, or give a DataFrame with the right one as its named index."
        )
    key, rest = (
        keys[best],
        sheet.iloc[:, [column for column in range(sheet.shape[1]) if column not in (best, *counters)]],
    )
    copies = sheet.astype(str).assign(**{"": key}).duplicated().to_numpy()
    rest = rest.set_axis(key)[~(key.isna() | (key.astype(str) == "") | copies)]
    if not rest.index.is_unique:
        repeats = rest.index[rest.index.duplicated()].unique()
        raise BigPCAError(f"The sample sheet has several different rows for {listing(repeats)}. Keep one for each.")
    return rest


def _numbers_rows(column: pd.Series) -> bool:
    """R and pandas write such a column, without a name, unless they are told not to."""
    counts = (list(map(str, range(first, first + len(column)))) for first in (0, 1))
    return str(column.name).startswith("Unnamed: ") and column.astype(str).tolist() in counts


def _hashable(column: pd.Series) -> pd.Series:
    return column.map(lambda cell: cell if isinstance(cell, Hashable) else None) if column.dtype == object else column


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
        if path.suffix.lower() in workbooks.SUFFIXES:
            lines = workbooks.sheet_as_text(path, None, "Keep the sample sheet alone in a workbook").splitlines(True)
        else:
            with opened(path) as file:
                lines = list(lines_of(file))
        separator, skip = find_text_layout(lines[:_SAMPLE_LINES])
        text = io.StringIO("".join(lines[skip:]), newline="")
        sheet = pd.read_csv(text, sep=separator, dtype=object, na_filter=False, skipinitialspace=True)
    except (BigPCAError, MemoryError):
        raise
    except Exception as error:  # Each format's library has error types of its own.
        raise BigPCAError(f"Cannot read the sample sheet {path}: {error}. Save it as CSV or TSV in UTF-8.") from error
    header = [name.strip() for name in sheet.columns]
    sheet = sheet.reset_index(drop=isinstance(sheet.index, pd.RangeIndex)).apply(lambda column: column.str.strip())
    # Rows are longer than the header if they end in separators, or if R left the first name out.
    while sheet.shape[1] > len(header) and not sheet.iloc[:, -1].any():
        sheet = sheet.iloc[:, :-1]
    sheet.columns = [*(f"Unnamed: {number}" for number in range(sheet.shape[1] - len(header))), *header]
    sheet = sheet[(sheet != "").any(axis=1)].reset_index(drop=True)
    used = [not name.startswith("Unnamed: ") or column.any() for name, column in sheet.items()]
    return sheet.loc[:, np.array(used, bool)], separator


def typed_cells(column: pd.Series, separator: str) -> pd.Series:
    """Numbers and flags become such. Codes stay text: 007, or 1.1 beside 1.10."""
    cells = column.mask(column.isin(_GAPS)).astype(object)
    known = cells.dropna().astype(str)
    if known.str.lower().isin(["true", "false"]).all() and len(known) == len(cells):
        return known.str.lower() == "true"
    numbers = pd.to_numeric(known.str.replace(",", ".") if separator == ";" else known, errors="coerce")
    plain = numbers.notna().all() and numbers.nunique() == known.nunique()
    return numbers.reindex(cells.index) if plain and not known.str.fullmatch(r"0\d+|\d{16,}").any() else cells
