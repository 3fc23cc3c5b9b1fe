"""NumPy's ``.npy`` files."""

from pathlib import Path

import numpy as np

from bigpca.matrix import Source
from bigpca.sources.request import Request
from bigpca.sources.values import store_of

SUFFIXES = (".npy",)


def open_path(path: Path, request: Request) -> Source:
    request.single(path)
    return Source(store_of(np.lib.format.open_memmap(path, mode="r")))
