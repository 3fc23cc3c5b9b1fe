"""Excel and OpenDocument workbooks. A sheet is read as the text table that it would be saved as."""

import io
from contextlib import nullcontext
from pathlib import Path

from bigpca.matrix import Source
from bigpca.sources.csv_files import read_table
from bigpca.sources.request import Request
from bigpca.sources.workbooks import SUFFIXES, sheet_as_text

__all__ = ["SUFFIXES", "open_path"]
_UNPACKED = 60  # Bytes in memory for each in the file.


def open_path(path: Path, request: Request) -> Source:
    request.check_room(_UNPACKED * path.stat().st_size, f"{path} is read whole, which", "save it as CSV")
    text = sheet_as_text(path, request.array or request.fitted_array, "Choose one with array=").encode()
    return read_table(lambda: nullcontext(io.BufferedReader(io.BytesIO(text))), path, request)  # type: ignore[type-var]
