"""The entries of a Matrix Market file: parsed whole, or block by block into temporary files."""

import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import scipy

from bigpca.errors import BigPCAError
from bigpca.matrix import Source
from bigpca.sources.csv_blocks import whole_lines
from bigpca.sources.request import Request
from bigpca.sources.text_files import opened
from bigpca.sources.values import store_of
from bigpca.stores import Compressed
from bigpca.stores.raw import Staging

_PER_ENTRY, _PER_LINE = 36, 16  # Bytes: as parsed, and compressed.
_HELD = 16  # Of those for an entry, once it is parsed.
_BLOCK = 2**21  # Bytes of text.
_PARSING = 12 * _BLOCK
_OF_INTEGERS = re.compile(rb"\A(%+MatrixMarket.*\s)(unsigned-)?integer", re.IGNORECASE)


class Header(NamedTuple):
    rows: int
    columns: int
    entries: int
    form: str
    field: str
    symmetry: str

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns


def read_header(path: Path) -> Header:
    with opened(path) as file:
        header = Header(*scipy.io.mminfo(_Text(file)))
    odd = header.symmetry != "general" and (header.form == "array" or header.rows != header.columns)
    if odd or 0 in header.shape:  # SciPy may crash on these.
        raise BigPCAError(
            f"{path} is a {header.symmetry} {header.form} of shape {header.shape}. Give a general one, with values."
        )
    return header


def read_entries(path: Path, header: Header, turned: bool, request: Request) -> Source:
    """Past a third of the budget they go to disk, if they come row by row or column by column."""
    plain, lines = header.symmetry == "general", _PER_LINE * max(header.shape)
    whole = _PER_ENTRY * header.entries * (1 if plain else 2) + lines
    if plain and header.form == "coordinate" and whole > max(_BLOCK + lines, request.memory // 3 - request.taken):
        request.check_room(min(whole, _PARSING + lines), f"Reading {path}", "give Cell Ranger's .h5 file")
        if store := _staged(path, header, turned):
            return Source(store, held=lines + store.resident * _HELD * header.entries, library=min(whole, _PARSING))
    request.check_room(whole, f"{path} is parsed whole, which", "save it as a general matrix, in the order of its rows")
    with opened(path) as file:
        values = scipy.io.mmread(_Text(file))
    held = whole * _HELD // _PER_ENTRY
    return Source(store_of(values.T if turned else values), held=held, library=min(whole - held, _PARSING))


def _staged(path: Path, header: Header, turned: bool) -> Compressed | None:
    """None if the entries are out of order."""
    indices, data, major, last = Staging(), Staging(), None, 0
    for block in _blocks(path, header):
        if major is None:  # In a long first line, the other side's positions rise too, but in more steps.
            of_rows, of_columns = (((steps < 0).any(), np.count_nonzero(steps)) for steps in np.diff(block.coords))
            major = int(of_columns < of_rows)
            indptr = np.zeros(header.shape[major] + 1, np.int64)
        lines = block.coords[major]
        if (np.diff(lines, prepend=last) < 0).any():
            return None
        last = int(lines[-1])
        indptr[lines[0] + 1 : last + 2] += np.bincount(lines - lines[0])
        indices.append(block.coords[1 - major])
        data.append(block.data)
    if major is None or data.rows != header.entries:
        raise ValueError(f"it has {data.rows:,} entries, and its header promises {header.entries:,}")
    stores = indices.store(data.rows), data.store(data.rows)
    return Compressed(header.shape[:: -1 if turned else 1], major ^ turned, np.cumsum(indptr), *stores, path)


def _blocks(path: Path, header: Header) -> Iterator[Any]:
    """SciPy parses only whole files, so each block is made one."""
    start = f"%%MatrixMarket matrix coordinate {header.field} general\n{header.rows} {header.columns}"
    with opened(path) as file:
        next(line for line in file if line.strip()[:1] not in b"%")  # That of the sizes.
        for text in whole_lines(file, _BLOCK):
            codes = np.frombuffer(b"\n" + text, np.uint8)
            if count := np.count_nonzero(np.maximum.reduceat(codes, np.flatnonzero(codes == ord("\n"))) > ord(" ")):
                try:
                    yield scipy.io.mmread(_Text(io.BytesIO(f"{start} {count}\n".encode() + text)))
                except ValueError as error:  # Its line numbers are those of the block.
                    raise ValueError(re.sub(r"^Line \d+: ", "", str(error))) from error


class _Text:
    """SciPy's parser ends the process at a zero byte, or at a last line with a space and no line break.

    Told that the values are integers, it reads 1e+05, as R writes that, as 1.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._ending = file, b"\n"

    def read(self, size: int = -1) -> bytes:
        if b"\0" in (text := self._file.read(max(size, 2**20))):
            raise ValueError("it has zero bytes among its text")
        text = _OF_INTEGERS.sub(rb"\1real", text) if text.startswith(b"%") else text
        if not text:
            text, self._ending = self._ending, b""
        return text
