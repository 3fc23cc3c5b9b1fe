"""In-place BLAS and LAPACK updates. SciPy's own wrappers hold the GIL, so these call its routines by address."""

import ctypes
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from bigpca.blocks import Array

MOST_ELEMENTS = 2**31 - 1  # LAPACK indexes with 32 bits.

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@cache
def _routine(library: str, name: str, arity: int) -> Callable[..., None]:
    capsule = {"blas": cython_blas, "lapack": cython_lapack}[library].__pyx_capi__[name]
    address = _capsule_pointer(capsule, _capsule_name(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arity)(address)


def _call(library: str, name: str, *arguments: Array | bytes | int) -> None:
    def pointer(argument: Array | bytes | int) -> object:
        if isinstance(argument, np.ndarray):
            return argument.ctypes.data
        return argument if isinstance(argument, bytes) else ctypes.byref(ctypes.c_int(argument))

    _routine(library, name, len(arguments))(*map(pointer, arguments))


def cross_product(rows: Array, out: Array, add: bool, factor: float = 1) -> None:
    """Put ``factor * rows.T @ rows`` in the lower triangle of the Fortran-ordered ``out``, or add it to that."""
    length, size = rows.shape
    if rows.flags.f_contiguous:
        transpose, stride = b"T", length
    else:
        transpose, stride, rows = b"N", size, np.ascontiguousarray(rows)
    alpha, beta = np.array(factor, rows.dtype), np.array(add, rows.dtype)
    name = "ssyrk" if rows.dtype == np.float32 else "dsyrk"
    _call("blas", name, b"L", transpose, size, length, alpha, rows, stride, beta, out, size)


def extend_triangle(triangle: Array, rows: Array, triangular: bool = False) -> None:
    """Replace ``triangle`` by the R factor of itself stacked on ``rows``, which are destroyed.

    Both are float64 in Fortran order. ``triangular`` says that ``rows`` is an R factor too.
    """
    length, size = rows.shape
    block = min(size, 16 if size <= 500 else 32)
    reflectors, work, status = np.empty(block * size), np.empty(block * size), np.zeros(1, np.intc)
    shape = length, size, size if triangular else 0, block
    _call("lapack", "dtpqrt", *shape, triangle, size, rows, length, reflectors, block, work, status)
