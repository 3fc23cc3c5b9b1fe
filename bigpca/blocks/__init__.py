"""Arithmetic on one tile of data: compiled loops, BLAS and LAPACK, none of which hold the GIL."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
CACHE_LINE = 64  # Bytes.
