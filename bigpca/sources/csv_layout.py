"""Work out, from its first lines, how a text table was saved. What cannot be told is an error, never a guess."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import warn

_SEPARATORS = ("\t", ";", ",", "|", " ")  # In a tie the first wins: "1,5;2,5" has decimal commas.
_CELLS_SEEN = 50
_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
GAPS = {"", "NA", "N/A", "#N/A", "NaN", "NAN", "NULL", "None", "<NA>", "na", "n/a", "nan", "null"}
_PADDED = re.compile(r"0\d+")  # Such as 007.
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_IDENTIFIER = re.compile(
    r"(?i:(.*[\W_])?id|index|name|date|sample|patient|subject|gene|geneid|entrez(id)?|probe|unnamed: 0)|.*[a-z]I[Dd]"
)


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
    cells: list[str]

    @property
    def reach(self) -> int:
        return max(position for position, cell in enumerate(self.cells) if cell) + 1


def find_layout(lines: Sequence[str], has_header: bool | None, has_names: bool | None) -> Layout:
    """``has_header`` and ``has_names`` are what the user said, if anything."""
    readings = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    separator = max(readings, key=lambda candidate: _evidence(readings[candidate]))
    if not _numbers(rows := readings[separator]):
        raise LayoutError("there are no numbers in its first lines. Save it as a table of numbers, with commas or tabs")
    start = _after_titles(rows)
    titles, rows = rows[:start], rows[start:]
    left = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    header, body = _split_header(titles, rows, left, has_header, has_names)
    if header is None and _numbers(titles):
        raise LayoutError(f"line {titles[0].first_line + 1} has fewer cells than the rest. Complete it, or remove it")
    width = max(len(row.cells) for row in rows)
    if header is not None:
        ((usual, _),) = Counter(len(row.cells) for row in body).most_common(1) or [(0, 0)]
        if len(header) == usual - 1 and any(row.reach == usual for row in body):
            header = ["", *header]  # R writes no name above the row names.
        if extra := next((row for row in body if row.reach > len(header)), None):
            raise LayoutError(f"line {extra.first_line + 1} has more cells than the header. Give each column a name")
        width = max(width, len(header))
        header = header + [""] * (width - len(header))
    if has_names is None:
        has_names = _holds_names(None if header is None else header[left], body, left)
    skip = body[0].first_line if body else len(lines)
    return Layout(separator, _decimal(body, separator), skip, width, header, left if has_names else None)


def find_text_layout(lines: Sequence[str]) -> tuple[str, int]:
    """For a table of any text with a header: its separator, and the lines before that header."""

    def agreement(separator: str) -> tuple[bool, bool, int]:
        ((width, rows),) = Counter(len(row.cells) for row in readings[separator]).most_common(1) or [(0, 0)]
        return width > 1, separator != " ", rows  # Text often has spaces in it.

    readings = {separator: _rows(lines, separator) for separator in _SEPARATORS}
    rows = readings[separator := max(readings, key=agreement)]
    return separator, rows[_after_titles(rows)].first_line if rows else 0


def _rows(lines: Sequence[str], separator: str) -> list[_Row]:
    reader, rows, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), [], 0
    try:
        for cells in reader:
            if separator == " " and cells[1:] and cells[0] == "#":  # The mark of a comment is no cell.
                cells = [f"# {cells[1]}", *cells[2:]]
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(_Row(line, cells))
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
    return cell in GAPS or cell.lower() in ("true", "false") or bool(_NUMBER.fullmatch(cell))


def _mostly_text(cells: Sequence[str]) -> bool:
    return 2 * sum(not _is_value(cell) for cell in cells) > len(cells)


def _column(rows: Sequence[_Row], position: int) -> list[str]:
    return [row.cells[position] for row in rows if len(row.cells) > position]


def _holds_names(heading: str | None, body: Sequence[_Row], left: int) -> bool:
    """Whether the first column names the rows: text, identifiers, or a count such as 1, 2, 3 or the years."""
    cells = _column(body, left)
    if heading == "" or _mostly_text(cells):
        return True
    padded = [any(map(_PADDED.fullmatch, _column(body, column))) for column in (left, left + 1)]
    whole = all(cell.isdecimal() for cell in cells)
    if heading is None or _IDENTIFIER.fullmatch(heading):
        return heading is not None and (whole or padded[0])
    counts = whole and len(cells) >= 10 and all(int(b) - int(a) == 1 for a, b in pairwise(cells))
    if guessed := counts or padded == [True, False]:
        warn(
            f"The first column, {heading!r}, looks like row names and was read so. If it is data, set row_names=False."
        )
    return guessed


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


def _split_header(
    titles: Sequence[_Row], rows: Sequence[_Row], left: int, has_header: bool | None, has_names: bool | None
) -> tuple[list[str] | None, Sequence[_Row]]:
    top, *body = rows
    if titles and has_header is not False and all(map(_is_value, top.cells[left + 1 :])):
        # A header can look like a title: NumPy writes it as a comment, and some names may be blank.
        first, *others = titles[-1].cells
        above = [first.removeprefix("# "), *others]
        if len(above) == len(top.cells) and above[-1] and not any(map(_NUMBER.fullmatch, above)):
            return above, rows
    if has_header is None:
        has_header = _is_header(top.cells, body, left, has_names)
    return (top.cells, body) if has_header else (None, rows)


def _is_header(cells: Sequence[str], body: Sequence[_Row], left: int, has_names: bool | None) -> bool:
    """A header has text where the rows below have numbers. Names can be numbers too, and then need some other sign."""
    corner, first_column = cells[left], _column(body, left)
    rows_named = _mostly_text(first_column) if has_names is None else has_names
    start = left + rows_named
    numeric = [c for c in range(start, min(len(cells), start + _CELLS_SEEN)) if not _mostly_text(_column(body, c))]
    text = sum(not _is_value(cells[column]) for column in numeric)
    numbered = all(map(str.isdecimal, first_column)) and len({*first_column}) == len(body)
    if (
        not numeric
        or 2 * text >= len(numeric)
        or _IDENTIFIER.fullmatch(corner)
        or (not corner and (rows_named or numbered))
    ):
        return True
    start += not rows_named and not _is_value(corner)
    signs = _signs_of_names(cells[start:], [row.cells[start:] for row in body])
    doubts = signs + rows_named + bool(text)
    if signs and doubts >= 2:
        return True
    if doubts:
        raise LayoutError(
            f"its first row ({', '.join(cells[:4])}) could be a header or the first observation. "
            "Set header=True or header=False"
        )
    return False


def _signs_of_names(first: Sequence[str], below: Sequence[Sequence[str]]) -> int:
    """Count the ways in which a first row is like years, wavelengths or pandas' 0, 1, 2, and unlike the rest."""
    width = min(len(first), _CELLS_SEEN)
    table = [
        [float(cell.replace(",", ".")) for cell in cells]
        for cells in (row[:width] for row in (first, *below))
        if len(cells) == width and all(map(_NUMBER.fullmatch, cells))
    ]
    if len(table) < 2 or width < 2 or not all(map(_NUMBER.fullmatch, first[:width])) or not np.isfinite(table).all():
        return 0
    names, values = np.array(table[0]), np.array(table[1:])
    if len(set(names)) < width:
        return 0

    def evenly_spaced(rows: Array) -> Array:
        steps = np.diff(np.atleast_2d(rows))
        return np.isclose(steps, steps[:, :1]).all(axis=1) & (steps[:, 0] != 0)

    low, high, enough = values.min(axis=0), values.max(axis=0), len(values) >= 5
    counted = (names == np.arange(width)).all()
    spaced = counted or (
        width > 2 and (enough or width > 3) and evenly_spaced(names)[0] and not evenly_spaced(values).any()
    )
    spaced = spaced and (counted or ((names < low) | (names > high)).any())
    spaced = spaced or ((np.diff(names) == 1).all() and 1800 < names[0] < 2100 and names[0] % 1 == 0)  # Years.
    far = enough and ((names < low - 2 * (high - low)) | (names > high + 2 * (high - low))).all()
    whole = (
        enough and (names % 1 == 0).all() and (values % 1 != 0).mean() > 0.8 and all(map(str.isdecimal, first[:width]))
    )
    return int(spaced) + int(far) + int(whole and (width > 2 or counted)) + int(counted and width > 4)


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
