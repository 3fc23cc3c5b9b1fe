"""Compile loops with numba, without the GIL, and with a cache wherever one can be written.

Loading numba takes longer than fitting a small table. So kernels are compiled when first called, and those that are
written `across` rows run as NumPy until they have done as much work as loading it would be.
"""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from bigpca.libraries import importing

Kernel = Callable[..., Any]

FEW_ROWS = 40_000  # In all calls together. NumPy takes a fifth of a second over them.
_ROW_LENGTH = 500  # A longer row counts as several.

_lock = threading.RLock()
_helpers: dict[Kernel, dict[str, Any]] = {}
_signatures: dict[Kernel, list[str]] = {}
_kernels: dict[Kernel, Kernel] = {}
_rows_done = 0


def across(length: int) -> Any:
    """The positions in a row: one by one when compiled, and otherwise all at once."""
    return (slice(None),)


def either(condition: Any, value: Any, other: Any) -> Any:
    """``value if condition else other``, for use `across` a row."""
    return np.where(condition, value, other)


def inlined(function: Kernel) -> Kernel:
    """For a helper of kernels."""
    _helpers[function] = {"inline": "always"}
    return function


def summing(function: Kernel) -> Kernel:
    """For a helper whose sums may be taken in several lanes at once. The order is still the same in every run."""
    _helpers[function] = {"fastmath": {"reassoc", "contract"}}
    return function


def compiled(function: Kernel) -> Kernel:
    """For a kernel that is compiled for the types that it meets."""

    @wraps(function)
    def kernel(*arguments: Any) -> Any:
        return (_kernels.get(function) or _compile(function))(*arguments)

    return kernel


def for_floats(*arguments: str) -> Callable[[Kernel], Kernel]:
    """For a kernel that `load_compiler` loads, with ``real`` in its ``arguments`` as either float type."""

    def decorate(function: Kernel) -> Kernel:
        _signatures[function] = [f"({each},)".replace("real", real) for each in arguments for real in ("f4", "f8")]
        return compiled(function)

    return decorate


def row_by_row(arguments: str) -> Callable[[Kernel], Kernel]:
    """For such a kernel whose first argument is a tile, and which NumPy can run too."""

    def decorate(function: Kernel) -> Kernel:
        fast = for_floats(arguments)(function)

        @wraps(function)
        def kernel(tile: Any, *others: Any) -> Any:
            global _rows_done
            _rows_done += len(tile) + tile.size // _ROW_LENGTH
            if _kernels or _rows_done > FEW_ROWS:
                return fast(tile, *others)
            with np.errstate(all="ignore"):
                return function(tile, *others)

        return kernel

    return decorate


def load_compiler() -> None:
    """Load numba and the kernels of dense tiles now, rather than among the buffers of a pass."""
    for function in _signatures:
        _compile(function)


def _compile(function: Kernel) -> Kernel:
    with _lock, importing():
        import numba.extending

        if not _kernels:
            numba.extending.overload(across, inline="always")(lambda length: lambda length: range(length))
            numba.extending.overload(either)(lambda test, a, b: lambda test, a, b: a if test else b)
        while _helpers:
            helper, settings = _helpers.popitem()
            numba.extending.register_jitable(error_model="numpy", **settings)(helper)
        if function not in _kernels:
            options: Any = {"nogil": True, "error_model": "numpy"}
            try:
                _kernels[function] = numba.njit(_signatures.get(function), cache=True, **options)(function)
            except RuntimeError:  # No cache folder is writable, as in many cluster installs.
                _kernels[function] = numba.njit(_signatures.get(function), **options)(function)
        return _kernels[function]
