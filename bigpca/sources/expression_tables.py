"""Tables whose first lines say what they are, with genes as rows: featureCounts, GCT and GEO's series matrix."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import pandas as pd

from bigpca.sources.csv_layout import Layout, LayoutError

_COUNTED = ["geneid", "chr", "start", "end", "strand", "length"]
_MOST_HEADER_LINES, _MOST_HEADER_CHARACTERS = 100_000, 2**28
GEO_END = "!series_matrix_table_end"


class Known(NamedTuple):
    """The first ``described`` columns after the names annotate the genes; ``samples`` has a row for each other one."""

    layout: Layout
    head: list[str]  # The lines before the values.
    described: int
    samples: pd.DataFrame
    genes: int | None = None  # How many the file says that it has.


def recognised(first: Sequence[str], rest: Iterator[str]) -> Known | None:
    """``first`` has a few lines, and ``rest`` the others."""
    start = first[0].lstrip('"') if first else ""
    if re.match(r"#1\.[23]\b[\s,;]*$", start):
        return _gct(chain(first, rest))
    if start.startswith(("!Series_", "!Sample_")):
        return _geo(chain(first, rest))
    for number, line in enumerate(first[:3]):
        for separator in "\t,;":
            if [cell.strip('"').lower() for cell in line.split(separator, 6)[:6]] == _COUNTED:
                return _known(_cells(line, separator), list(first[: number + 1]), 5, {}, separator)
    return None


def _cells(line: str, separator: str = "\t") -> list[str]:
    """A spreadsheet pads each line with empty ones."""
    try:
        return [cell.strip() for cell in next(csv.reader([line.rstrip(f"\r\n{separator}")], delimiter=separator))]
    except csv.Error as error:
        raise LayoutError(f"a line of its header cannot be read ({error}). Download or save it again") from error


def _known(
    header: list[str], head: list[str], described: int, notes: dict[str, list[str]], separator: str = "\t"
) -> Known:
    if (count := len(header) - 1 - described) < 1:
        raise LayoutError("its header names no samples. Download or save it again")
    samples = pd.DataFrame(
        {name: (cells + [""] * count)[:count] for name, cells in notes.items()}, range(count), dtype=object
    )
    return Known(Layout(separator, ".", len(head), len(header), header, 0), head, described, samples)


def _gct(lines: Iterator[str]) -> Known:
    head = list(islice(lines, 3))
    separator = next((mark for mark in "\t,;" if mark in head[-1]), "\t")
    sizes = re.split(r"[\s,;]+", head[1].strip(" \t\r\n,;")) if len(head) == 3 else []
    if len(sizes) not in (2, 4) or not all(re.fullmatch(r"[0-9]{1,12}", size) for size in sizes):
        raise LayoutError("its second line does not give the numbers of genes and samples, as GCT has it. Correct that")
    genes, count, described, noted = map(int, [*sizes, 1, 0][:4])
    header = _cells(head[2], separator)
    if len(header) != 1 + described + count or noted > _MOST_HEADER_LINES:
        raise LayoutError(
            f"its second line promises {count:,} samples, and its header has {len(header) - 1 - described:,}. Mend one"
        )
    head += islice(lines, noted)
    notes = {cells[0]: cells[1 + described :] for line in head[3:] if (cells := _cells(line, separator))}
    return _known(header, head, described, notes, separator)._replace(genes=genes)


def _geo(lines: Iterator[str]) -> Known:
    head, notes, size = list[str](), dict[str, list[str]](), 0
    for line in islice(lines, _MOST_HEADER_LINES):
        head.append(line)
        if (size := size + len(line)) > _MOST_HEADER_CHARACTERS:
            break
        if line.lstrip('"').startswith("!series_matrix_table_begin"):
            head.append(next(lines, ""))
            return _known(_cells(head[-1]), head, 0, notes)
        if line.lstrip('"').startswith("!Sample_") and not line.lstrip('"').startswith("!Sample_contact"):
            key, *cells = _cells(line)
            _note(notes, key.removeprefix("!Sample_"), cells)
    raise LayoutError("it starts as GEO's series matrix, and has no table. Download it again")


def _note(notes: dict[str, list[str]], key: str, cells: list[str]) -> None:
    """A characteristic is "name: value", and samples need not give the same ones on the same line."""
    for sample, cell in enumerate(cells):
        name, colon, value = cell.partition(": ")
        name, value = (name, value) if colon and key.startswith("characteristics") else (key, cell)
        if value and (name in notes or len(notes) < 1000):
            column = notes.setdefault(name, [])
            column += [""] * (sample + 1 - len(column))
            column[sample] = (
                f"{column[sample]}; {value}"
                if column[sample] and len(column[sample]) < 10_000
                else column[sample] or value
            )
