"""Work out, from its first lines, how a text table was saved. What cannot be told is an error, never a guess."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

_SEPARATORS = ("\t", ";", ",", "|", " ")  # In a tie the first wins: "1,5;2,5" has decimal commas.
_CELLS_SEEN = 50
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
GAPS = {"", "NA", "N/A", "#N/A", "NaN", "NAN", "NULL", "None", "<NA>", "na", "n/a", "nan", "null"}
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|index|name|sample|gene|geneid|entrez(id)?|probe|unnamed: 0)|.*[a-z]I[Dd]")


class LayoutError(Exception):
    """The table can be read in more than one way, or in none."""


class Layout(NamedTuple):
    separator: str
    decimal: str
    skip: int  # Lines before the first row of values.
    width: int
    header: list[str] | None  # One cell for each column.
    names: int | None  # The column of row names.


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def reach(self) -> int:
        return max(position for position, cell in enumerate(self.cells) if cell) + 1


def find_layout(lines: Sequence[str]) -> Layout:
    readings = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    separator = max(readings, key=lambda candidate: _evidence(readings[candidate]))
    if not _numbers(rows := readings[separator]):
        raise LayoutError("there are no numbers in its first lines. Save it as a table of numbers, with commas or tabs")
    start = _after_titles(rows)
    top, *body = rows[start:]
    left = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows[start:])
    reach = max(row.reach for row in body or [top])
    width = max(len(row.cells) for row in rows[start:])
    cells = top.cells
    if body and len(cells) == reach - 1 and not all(map(_is_value, cells)):  # R writes no name above the row names.
        cells = ["", *cells]
    rows_named = bool(body) and _mostly_text([row.cells[left] for row in body if len(row.cells) > left])
    if _is_header(cells[left:], body, left, rows_named):
        header = cells + [""] * (width - len(cells))
        named = rows_named or not header[left] or bool(_IDENTIFIER.fullmatch(header[left]) and _whole(body, left))
        return Layout(separator, _decimal(body, separator), top.last_line, width, header, left if named else None)
    if _numbers(rows[:start]):
        raise LayoutError(f"line {rows[0].first_line + 1} has fewer cells than the rest. Complete it, or remove it")
    return Layout(separator, _decimal([top, *body], separator), top.first_line, width, None, None)


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    reader, rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(_Row(line, reader.line_num, cells))
            line = reader.line_num
    except csv.Error:  # With the wrong separator, a whole line is one huge cell.
        return []
    return rows


def _evidence(rows: Sequence[_Row]) -> float:
    """The right separator yields many numbers, in rows of one length."""
    ((_, agreeing),) = Counter(len(row.cells) for row in rows).most_common(1) or [(0, 0)]
    cells = sum(len(row.cells[:_CELLS_SEEN]) for row in rows)
    return agreeing * _numbers(rows) ** 2 / max(cells, 1)


def _numbers(rows: Sequence[_Row]) -> int:
    return sum(bool(_NUMBER.fullmatch(cell)) for row in rows for cell in row.cells[:_CELLS_SEEN])


def _is_value(cell: str) -> bool:
    return cell in GAPS or bool(_NUMBER.fullmatch(cell))


def _mostly_text(cells: Sequence[str]) -> bool:
    padded = any(re.fullmatch(r"0\d+", cell) for cell in cells)  # 007 is a name.
    return padded or 2 * sum(not _is_value(cell) for cell in cells) > len(cells)


def _whole(rows: Sequence[_Row], column: int) -> bool:
    cells = [row.cells[column] for row in rows if len(row.cells) > column]
    return all(cell.isdigit() for cell in cells) and len(set(cells)) == len(cells)


def _after_titles(rows: Sequence[_Row]) -> int:
    """Titles and comments are the leading rows that fill far fewer cells than the table has columns."""
    ((usual, _),) = Counter(sum(map(bool, row.cells)) for row in reversed(rows)).most_common(1)
    for start, row in enumerate(rows[:-1]):
        filled = sum(map(bool, row.cells))
        sparse = filled < usual - 1 or (
            filled == 1 < usual and row.reach == 1 and not all(map(_is_value, rows[start + 1].cells[1:]))
        )
        if not sparse and not row.cells[0].startswith("# "):
            return start
    return len(rows) - 1


def _is_header(cells: Sequence[str], body: Sequence[_Row], left: int, rows_named: bool) -> bool:
    """A header is told by its text. Column names can be numbers too, and then need some other sign."""
    names = cells[1:] if rows_named else cells
    if not all(map(_is_value, names)) or (body and not cells[0]):
        return True
    if body and _evenly_spaced(names) and not any(_evenly_spaced(row.cells[left + rows_named :]) for row in body):
        return True  # Years, wavelengths, or pandas' 0, 1, 2.
    if rows_named and not _IDENTIFIER.fullmatch(cells[0]):
        raise LayoutError(
            f"its first row ({', '.join(cells[:4])}) could be a header or the first observation. "
            "If it is the header, empty its first cell; if not, add a header"
        )
    return rows_named


def _evenly_spaced(cells: Sequence[str]) -> bool:
    if not all(cell.isdigit() for cell in cells):
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    return len(steps) == 1 and min(steps) > 0 and (len(cells) > 3 or (cells[0] == "0" and steps == {1}))


def _decimal(rows: Sequence[_Row], separator: str) -> str:
    marked = {
        mark: [cell for row in rows for cell in row.cells[:1000] if mark in cell and _NUMBER.fullmatch(cell)]
        for mark in ".,"
    }
    mark = "," if len(marked[","]) > len(marked["."]) else "."
    usual = "," if separator == ";" else "."
    if mark != usual and marked[mark] and all(map(_THOUSANDS.fullmatch, marked[mark])):
        raise LayoutError(
            f"in {marked[mark][0]} the {mark!r} could mark decimals or thousands. "
            "Save the table with commas between cells, and no thousands separators"
        )
    return mark
