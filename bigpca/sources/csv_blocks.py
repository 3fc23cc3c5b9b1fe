"""Parse the body of a text table in blocks, on several threads."""

import io
import re
import warnings
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.sources.csv_layout import GAPS, Layout, LayoutError
from bigpca.sources.text_files import LONGEST_LINE

_MOST_QUOTED_LINES = 200


class Block(NamedTuple):
    """``values`` has a column for each of the table's, with NaN for the ``text`` ones, which are given by position."""

    values: Array
    text: dict[int, pd.Series]


def parsed(file: IO[bytes], layout: Layout, text: Collection[int], size: int, threads: int) -> Iterator[Block]:
    """In order. Columns are given as text if they are among ``text``, or have no numbers alone in the first block."""
    pieces = whole_lines(file, size)
    yield (first := _rows(_leniently, next(pieces, b""), layout, text))
    text = {*first.text, *np.flatnonzero(np.isnan(first.values).all(axis=0)).tolist()}
    del first
    with ThreadPoolExecutor(threads) as pool:
        waiting = deque[Future[Block]]()
        for piece in chain(pieces, [b""] * threads):
            waiting.extend([pool.submit(_rows, _parse, piece, layout, text)] if piece else [])
            if waiting and (len(waiting) > threads or not piece):
                yield waiting.popleft().result()


def whole_lines(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Pieces of about this size, cut outside quotes."""
    rest = b""
    while len(more := file.read(size)) == size:
        piece = rest + more
        cut = end = _line_end(piece, len(piece))
        quotes = piece.count(b'"', 0, cut) if b'"' in piece else 0
        for _ in range(_MOST_QUOTED_LINES):
            if quotes % 2 == 0 or not cut:
                break
            earlier = _line_end(piece, cut - 1)
            cut, quotes = earlier, quotes - piece.count(b'"', earlier, cut)
        cut = end if quotes % 2 or (not cut and len(piece) > 4 * size) else cut  # The quote is a stray one, as in 5".
        if len(rest := piece[cut:]) > LONGEST_LINE:
            raise LayoutError(f"it has a line of over {LONGEST_LINE:,} characters. Save it as Parquet or Zarr")
        if cut:
            yield piece[:cut]
    if rest or more:
        yield rest + more


def _line_end(piece: bytes, before: int) -> int:
    return 1 + max(piece.rfind(b"\n", 0, before), piece.rfind(b"\r", max(0, before - LONGEST_LINE), before))


def _rows(parse: Callable[..., Block], piece: bytes, layout: Layout, text: Collection[int]) -> Block:
    """Parsers read an absent cell as they do "NA", so the lines must tell a row of gaps from an empty or short one."""
    block = parse(piece, layout, text)
    if layout.separator == " ":
        filled = ~np.isnan(block.values).all(axis=0)
        width = 1 + max([*np.flatnonzero(filled), *(c for c, cells in block.text.items() if cells.any())], default=0)
        unquoted = re.sub(rb'"[^"]*"', b"...", piece).splitlines()
        if short := next((line for line in unquoted if 0 < len(line.split()) < width), None):
            shown = short[:60].decode(errors="replace").strip()
            raise LayoutError(f"the row {shown!r} lacks a cell, and spaces do not show which. Write NA for each gap")
    if layout.names is None and np.isnan(block.values).all(axis=1).any():
        blank = f"{layout.separator} \r\n".encode()
        lines = (line for line in piece.splitlines(True) if line.replace(b'""', b"").strip(blank))
        return _leniently(b"".join(lines), layout, text)
    return block


def _parse(piece: bytes, layout: Layout, text: Collection[int]) -> Block:
    """Arrow is several times as quick as pandas, and takes only tidy blocks."""
    import pyarrow as pa
    from pyarrow import csv

    if layout.separator != " " and (b'"' not in piece or b' "' not in piece):
        names = list(map(str, range(layout.width)))
        types = {name: pa.string() if column in text else pa.float64() for column, name in enumerate(names)}
        with suppress(pa.ArrowInvalid):
            table = csv.read_csv(
                pa.BufferReader(piece),
                csv.ReadOptions(use_threads=False, block_size=len(piece) + 1, column_names=names),
                csv.ParseOptions(delimiter=layout.separator, newlines_in_values=True),
                csv.ConvertOptions(column_types=types, null_values=GAPS, decimal_point=layout.decimal),
                pa.system_memory_pool(),
            )
            gaps = pa.nulls(len(table), pa.float64())
            numbers = [gaps if column in text else cells.combine_chunks() for column, cells in enumerate(table.columns)]
            batch = pa.record_batch(numbers, names)
            values = batch.to_tensor(null_to_nan=True, row_major=False, memory_pool=pa.system_memory_pool()).to_numpy()
            return Block(
                values, {column: _tidied(pd.Series(table[column].to_numpy(), dtype=object)) for column in text}
            )
    return _leniently(piece, layout, text)


def _leniently(piece: bytes, layout: Layout, text: Collection[int]) -> Block:
    # pandas would silently cut a first row that is too long.
    start = layout.separator.join(["NA"] * layout.width).encode() + b"\n"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # Columns with text are reported later, by cell.
        frame = pd.read_csv(
            io.BytesIO(start + piece),
            sep=layout.separator,
            decimal=layout.decimal,
            skipinitialspace=True,
            names=range(layout.width),
            index_col=False,
            dtype=dict.fromkeys(text, object) or None,
            keep_default_na=False,  # NA is a name too.
            na_values={column: GAPS for column in range(layout.width) if column not in text},
        )[1:]
    words = {column: _tidied(frame[column]) for column, dtype in frame.dtypes.items() if dtype.kind not in "iuf"}
    values = np.full(frame.shape, np.nan, order="F")
    numeric = [column for column in range(layout.width) if column not in words]
    values[:, numeric] = frame[numeric].to_numpy(np.float64)
    return Block(values, words)


def _tidied(cells: pd.Series) -> pd.Series:
    return pd.Series([str(cell).strip() if cell == cell else "" for cell in cells.tolist()], dtype=object)
