"""NumPy's ``.npy`` files."""

from pathlib import Path

import numpy as np

from bigpca.matrix import Source
from bigpca.sources.request import Request
from bigpca.stores import RawFile

SUFFIXES = (".npy",)


def open_path(path: Path, request: Request) -> Source:
    request.single(path)
    return Source(RawFile(np.lib.format.open_memmap(path, mode="r")))
