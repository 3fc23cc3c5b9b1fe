"""Copy between arrays that may lie in different orders."""

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.compiling import for_floats

_WORTH_COMPILING = 2**18  # Elements.


def copy_into(out: Array, values: Array) -> None:
    """NumPy takes four times as long as a compiled loop to transpose."""
    turns = values.ndim == 2 and abs(values.strides[1]) > abs(values.strides[0]) and values.size >= _WORTH_COMPILING
    if turns and {out.dtype, values.dtype} <= {np.dtype(np.float32), np.dtype(np.float64)} and values.flags.aligned:
        _turn(out, values)
    else:
        out[...] = values


@for_floats(*(f"real[:, :], Array({given}, 2, 'A', readonly=True)" for given in ("f4", "f8")))
def _turn(out: Array, values: Array) -> None:
    """In squares, which keeps both ends in cache."""
    rows, columns = out.shape
    for left in range(0, columns, 16):
        for top in range(0, rows, 256):
            for i in range(np.uint64(top), np.uint64(min(top + 256, rows))):
                for j in range(np.uint64(left), np.uint64(min(left + 16, columns))):
                    out[i, j] = values[i, j]
