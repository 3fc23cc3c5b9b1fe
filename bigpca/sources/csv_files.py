"""Text tables. One that is longer than a block is parsed once, into a temporary file."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.engine import local_resources
from bigpca.errors import BigPCAError, listing, warn
from bigpca.matrix import Source
from bigpca.matrix.annotations import as_variable, free_name
from bigpca.sources.csv_blocks import Block, parsed
from bigpca.sources.csv_layout import GAPS, Layout, LayoutError, find_layout
from bigpca.sources.expression_tables import GEO_END, Known, recognised
from bigpca.sources.frames import as_numbers, describe, table_source, unique_names
from bigpca.sources.request import Request
from bigpca.sources.sheets import typed_cells
from bigpca.sources.text_files import COMPRESSED, lines_of, opened
from bigpca.stores.raw import Staging

SUFFIXES = tuple(kind + packed for kind in (".csv", ".tsv", ".txt", ".tab", ".dat", ".gct") for packed in COMPRESSED)
_TOTAL = re.compile(r"((grand )?totals?|sum|all)?:?", re.IGNORECASE)
_TALLIES = (  # HTSeq's, then STAR's.
    *("__no_feature", "__ambiguous", "__too_low_aQual", "__not_aligned", "__alignment_not_unique"),
    *("N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"),
)
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 500_000
_LARGEST_BLOCK, _SMALLEST_BLOCK = 2**23, 2**17  # Bytes of text.
_PARSING = 24  # Bytes that one of those may take while it is parsed.
_COLUMN, _NAME = 3000, 150  # Bytes for each column while parsing, and for each cell of text.

Opener = Callable[[], AbstractContextManager[IO[bytes]]]


def open_path(path: Path, request: Request) -> Source:
    request.single(path)
    return read_table(partial(opened, path), path, request)


def read_table(opener: Opener, name: object, request: Request) -> Source:
    try:
        return _read(opener, name, request)
    except UnicodeDecodeError as error:
        raise BigPCAError(f"{name} is not UTF-8 text. Save it as CSV in UTF-8.") from error
    except LayoutError as error:
        raise BigPCAError(f"Cannot read {name}: {error}.") from error


def _read(opener: Opener, name: object, request: Request) -> Source:
    with opener() as file:
        lines = lines_of(file)
        known = recognised(sample := _sample(lines), lines)
        layout = known.layout if known else find_layout(sample, request.header, request.row_names)
    head = "".join(known.head if known else sample[: layout.skip]).encode()
    share = max(0, request.memory - request.taken) // 2
    threads = int(np.clip(share // (_PARSING * 2**21 + _COLUMN * layout.width), 1, local_resources(None).threads))
    size = int(np.clip(share // _PARSING // threads, _SMALLEST_BLOCK, _LARGEST_BLOCK))
    room = partial(request.check_room, purpose=f"Reading {name}", alternative="convert the table to Parquet or Zarr")
    room(working := _COLUMN * layout.width)
    table = _Table(layout, known.described if known else 0)
    with opener() as file:
        start = file.read(len(head) + len(codecs.BOM_UTF8) * file.peek(3).startswith(codecs.BOM_UTF8))  # type: ignore[attr-defined]
        assert start.endswith(head)
        try:
            for block in parsed(file, layout, table.always_text, size, threads):
                table.add(block)
                room(working + table.text_bytes)
        except pd.errors.ParserError as error:
            before = layout.skip + table.seen - 1  # pandas counts from the start of the block.
            cause = re.sub(r"(line|row) (\d+)", lambda at: f"{at[1]} {int(at[2]) + before}", str(error))
            raise LayoutError(f"{cause.strip()}. Give each row one cell for each column") from error
    source = table.source()
    # The allocator may keep what the parser has freed.
    held = working + table.text_bytes + source.store.resident * source.store.nbytes
    source = replace(source, held=held, library=min(_PARSING * table.cells, share // 2))
    return _described(source, table, known) if known else source


def _sample(lines: Iterator[str]) -> list[str]:
    sample, size = [], 0
    for line in islice(lines, _SAMPLE_LINES):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_BYTES and len(sample) > 10:
            break
    return sample


class _Table:
    """Takes the names and the text out of each block, and drops rows and columns without name or values."""

    def __init__(self, layout: Layout, described: int) -> None:
        self.layout, self.described = layout, range(1, described + 1)
        self.always_text = {*self.described, *([] if layout.names is None else [layout.names])}
        self.text: dict[int, list[pd.Series]] = {}
        self.seen = self.cells = self.text_bytes = 0  # ``seen`` counts the rows that were dropped too.
        self.ended = False
        self._faults: dict[int, str] = {}
        self._tallies: list[str] = []
        self._staging = Staging()
        self._sums: Any = 0

    def add(self, block: Block) -> None:
        if not self.seen:
            self._start(block)
        (values, text), layout = block, self.layout
        names = None if layout.names is None else text[layout.names]
        filled = ~np.isnan(values).all(axis=1)
        for column in text.keys() - self.always_text:
            cells = text[column].mask(text[column].isin(GAPS))
            flags = cells.str.lower().map({"true": 1.0, "false": 0.0}).to_numpy(np.float64)
            values[:, column], filled = (
                np.fmax(flags, as_numbers(cells, layout.decimal)),
                filled | cells.notna().to_numpy(),
            )
            if column not in self.text and (np.isnan(values[:, column]) != cells.isna()).any():
                rows = self.seen + np.arange(len(cells)) if names is None else names
                self._faults.setdefault(column, describe(self._name(column), cells.set_axis(rows), layout.decimal))
        if not np.isnan(values[:, self._unnamed]).all():
            raise LayoutError(f"a column without a name gets values after row {self.seen:,}. Name it, or remove it")
        kept = np.ones(len(values), bool) if names is None else self._genuine(names, filled)
        self.seen, self.cells = self.seen + len(values), self.cells + values.size
        for column, parts in self.text.items():
            parts.append(text[column][kept] if column in text else pd.Series("", range(kept.sum()), object))
            self.text_bytes += _NAME * int(kept.sum()) * (column in text)
        if kept.any():
            values = (values if kept.all() else values[kept]).T[self._columns].T
            self._sums, self._last = self._sums + np.nansum(values, axis=0), values[-1].copy()
            self._staging.append(values)

    def source(self) -> Source:
        if not self._staging.rows or not len(self._columns):
            raise LayoutError(
                "it has no rows of values. Check that it is whole; GEO keeps RNA-seq counts in other files"
            )
        if self._tallies:
            warn(f"The table's rows {listing(self._tallies)} count reads that are in no gene, and were left out.")
        layout, count = self.layout, self._staging.rows
        names = None if layout.names is None else pd.Index(self.whole(layout.names), object)
        count -= names is not None and self._ends_in_total(names)
        rows = pd.RangeIndex(count) if names is None else unique_names(names[:count], "The table", "row")
        header = [self._name(column) for column in self._columns]
        columns = (
            pd.RangeIndex(len(header))
            if layout.header is None
            else unique_names(pd.Index(header), "The table", "column")
        )
        others, faults = {}, {at: self._faults[c] for at, c in enumerate(self._columns) if c in self._faults}
        for position, column in ((at, c) for at, c in enumerate(self._columns) if c in self.text):
            cells = self.whole(column)[:count]
            cells = cells.mask(cells.isin(GAPS))
            if cells.str.lower().isin(["true", "false"]).all():
                others[position] = cells.str.lower() == "true"
            elif (np.isnan(as_numbers(cells, layout.decimal)) != cells.isna()).any():
                others[position], faults[position] = (
                    cells,
                    describe(header[position], cells.set_axis(rows), layout.decimal),
                )
        return table_source(self._staging.store(count), rows, columns, others, faults)

    def whole(self, column: int) -> pd.Series:
        return pd.concat(self.text[column], ignore_index=True)

    def _start(self, block: Block) -> None:
        header, empty = self.layout.header, np.isnan(block.values).all(axis=0)
        self.text = {column: [] for column in np.flatnonzero(empty).tolist()}
        empty[[column for column, cells in block.text.items() if not cells.isin(GAPS).all()]] = False
        others = [column for column in range(self.layout.width) if column not in self.always_text]
        self._unnamed = [column for column in others if empty[column] and not (header and header[column])]
        self._columns = np.setdiff1d(others, self._unnamed).astype(int)
        second = -1 if self.layout.names is None else self.layout.names + 1
        if header and second in self._columns and second not in block.text and not any(header[: second + 1]):
            raise LayoutError("its first two columns have no names, so both may name the rows. Join or name them")

    def _name(self, column: int) -> str:
        return str(column) if self.layout.header is None else self.layout.header[column]

    def _genuine(self, names: pd.Series, filled: Array) -> Array:
        """Read counters end or start a table with the reads that are in no gene, which would become a component."""
        tallies, end = names.isin(_TALLIES).to_numpy(), (names == GEO_END).to_numpy()
        self._tallies += names[tallies].tolist()
        self.ended |= bool(end.any())
        return (filled | (names != "").to_numpy()) & ~tallies & ~end

    def _ends_in_total(self, names: pd.Index) -> bool:
        """A spreadsheet's closing row of sums would become the first component."""
        numeric = ~np.isin(self._columns, list(self.text))
        if len(names) < 3 or not _TOTAL.fullmatch(names[-1]):
            return False
        telling = numeric & (np.nan_to_num(self._last) != 0)
        summed = np.isclose(self._sums - self._last, self._last, rtol=1e-3)[telling]  # A rate is not summed.
        if total := 2 * summed.sum() >= max(1, len(summed)):
            warn(f"The table's last row, {names[-1]!r}, is the sum of the others, and was left out.")
        return bool(total)


def _described(source: Source, table: _Table, known: Known) -> Source:
    coords, (genes, samples) = source.coords, source.store.shape
    if known.genes not in (None, genes):
        raise LayoutError(
            f"its second line promises {known.genes:,} rows, and it has {genes:,}. Correct that, or copy it again"
        )
    if known.head[0].lstrip('"').startswith("!") and not table.ended:
        raise LayoutError(f"it lacks the line {GEO_END}, so it was cut short. Download it again")
    assert known.layout.header is not None
    notes = [("axis_0", known.layout.header[column], table.whole(column)[:genes]) for column in table.described]
    notes += [("axis_1", name, cells) for name, cells in known.samples.items() if len(cells) == samples]
    for dim, name, cells in notes:
        coords = coords.assign_coords({free_name(str(name), coords): as_variable(dim, typed_cells(cells, "\t"))})
    return replace(source, coords=coords, usual_axis=1)
