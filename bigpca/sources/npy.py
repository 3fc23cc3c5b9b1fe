"""NumPy's ``.npy`` files."""

from pathlib import Path

import numpy as np

from bigpca.matrix import Source
from bigpca.paths import is_remote
from bigpca.sources.request import Request
from bigpca.sources.values import store_of
from bigpca.stores import RawFile

SUFFIXES = (".npy",)


def open_path(path: Path, request: Request) -> Source:
    request.single(path)
    if not is_remote(path):
        return Source(store_of(np.lib.format.open_memmap(path, mode="r")))
    with path.open("rb") as file:
        old = np.lib.format.read_magic(file) == (1, 0)
        shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(
            file
        )
        return Source(RawFile(path, file.tell(), shape, dtype, fortran))
