"""Compile loops with numba, without the GIL, and with a cache wherever one can be written."""

from collections.abc import Callable
from typing import Any

import numba

Kernel = Callable[..., Any]


def compiled(function: Kernel, signatures: Any = None) -> Kernel:
    """Compile now for the signatures or, without any, on first use."""
    try:
        return numba.njit(signatures, nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # No cache folder is writable, as in many cluster installs.
        return numba.njit(signatures, nogil=True, error_model="numpy")(function)


def inlined(function: Kernel) -> Kernel:
    """For a helper of kernels."""
    return numba.njit(inline="always")(function)
