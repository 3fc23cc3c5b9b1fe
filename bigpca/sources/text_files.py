"""Open a table's file, compressed or not."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from fsspec.compression import compr
from fsspec.utils import infer_compression

from bigpca.errors import BigPCAError

COMPRESSED = ("", ".gz", ".bz2", ".xz", ".zst", ".zip")
LONGEST_LINE = 2**26  # Characters: some five million values.


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as stored:
        file: Any = compr[infer_compression(path.name.lower())](stored, mode="rb")
        yield file if hasattr(file, "peek") else io.BufferedReader(file)


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """With their endings. It leaves the file open."""
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # type: ignore[type-var]
    try:
        while line := text.readline(LONGEST_LINE):
            if len(line) == LONGEST_LINE:
                raise BigPCAError(
                    f"The table has a line of over {LONGEST_LINE:,} characters. Save it as Parquet or Zarr."
                )
            yield line
    finally:
        text.closed or text.detach()
