"""CSV and TSV files, which are parsed whole."""

import re
import warnings
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from bigpca.errors import BigPCAError, listing, warn
from bigpca.matrix import Source
from bigpca.sources.csv_layout import GAPS, Layout, LayoutError, find_layout
from bigpca.sources.frames import from_frame, unique_names
from bigpca.sources.request import Request
from bigpca.stores import InMemory

SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".dat")
_TOTAL = re.compile(r"((grand )?totals?|sum|all)?:?", re.IGNORECASE)
_TALLIES = (  # HTSeq's, then STAR's.
    *("__no_feature", "__ambiguous", "__too_low_aQual", "__not_aligned", "__alignment_not_unique"),
    *("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"),
)
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 500_000


def open_path(path: Path, request: Request) -> Source:
    request.single(path)
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            layout = find_layout(_sample(file), request.header, request.row_names)
            parsing = _parsing_bytes(path, layout.width)
            request.check_room(parsing, f"{path} is parsed whole, which", "convert the table to Zarr")
            file.seek(0)
            frame = _without_tallies(_without_total(_label(_parse(file, layout), layout)))
    except UnicodeDecodeError as error:
        raise BigPCAError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except LayoutError as error:
        raise BigPCAError(f"Cannot read {path}: {error}.") from error
    except pd.errors.ParserError as error:
        raise BigPCAError(
            f"Cannot read {path}: {str(error).strip()}. Give each row one cell for each column."
        ) from error
    source = from_frame(frame)
    values = source.store.read(source.store.whole)
    # The allocator may keep what the parser has freed.
    return replace(source, store=InMemory(values), held=parsing)


def _sample(file: TextIO) -> list[str]:
    lines, size = [], 0
    for line in islice(file, _SAMPLE_LINES):
        lines.append(line)
        if (size := size + len(line)) > _SAMPLE_BYTES and len(lines) > 10:
            break
    return lines


def _parsing_bytes(path: Path, width: int) -> int:
    """The memory that parsing will take: the values three times over, and objects for each name and column."""
    with path.open("rb") as file:
        rows = sum(max(block.count(b"\n"), block.count(b"\r")) for block in iter(partial(file.read, 2**20), b""))
    return 24 * rows * width + 250 * rows + 3000 * width


def _parse(file: TextIO, layout: Layout) -> pd.DataFrame:
    for _ in range(layout.skip):
        file.readline()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Columns with text are reported later, by cell.
        return pd.read_csv(
            file,
            sep=layout.separator,
            decimal=layout.decimal,
            skipinitialspace=True,
            names=range(layout.width),
            index_col=False,
            dtype=None if layout.names is None else {layout.names: object},
            keep_default_na=False,  # NA is a name too.
            na_values={column: GAPS for column in range(layout.width) if column != layout.names},
        )


def _label(frame: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Take the names out of the cells, and drop the rows and columns that have neither name nor values."""
    names = None if layout.names is None else frame.pop(layout.names).fillna("").str.strip()
    filled = frame.notna().to_numpy()
    rows, columns = filled.any(axis=1), filled.any(axis=0)
    header = None if layout.header is None else pd.Index(layout.header)[frame.columns]
    rows = rows if names is None else rows | (names != "").to_numpy()
    columns = columns if header is None else columns | (header != "")
    frame = frame if rows.all() and columns.all() else frame.iloc[rows, columns]
    frame.index = (
        pd.RangeIndex(len(frame)) if names is None else unique_names(pd.Index(names[rows]), "The table", "row")
    )
    frame.columns = (
        pd.RangeIndex(frame.shape[1]) if header is None else unique_names(header[columns], "The table", "column")
    )
    return frame


def _without_tallies(frame: pd.DataFrame) -> pd.DataFrame:
    """Read counters end or start a table with the reads that are in no gene, which would become the first component."""
    if (tallies := frame.index.isin(_TALLIES)).any():
        warn(f"The table's rows {listing(frame.index[tallies])} count reads that are in no gene, and were left out.")
    return frame[~tallies] if tallies.any() else frame


def _without_total(frame: pd.DataFrame) -> pd.DataFrame:
    """A spreadsheet's closing row of sums would become the first component."""
    if len(frame) < 3 or not _TOTAL.fullmatch(name := str(frame.index[-1])):
        return frame
    numbers = frame.select_dtypes("number")
    if not np.allclose(numbers.iloc[:-1].sum(), numbers.iloc[-1], rtol=1e-3):
        return frame
    warn(f"The table's last row, {name!r}, is the sum of the others, and was left out.")
    return frame.iloc[:-1]
