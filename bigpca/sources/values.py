"""Bare NumPy and Dask arrays."""

import dask.array as da
import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.stores import Computed, InMemory, Store


def store_of(values: Array | da.Array) -> Store:
    if isinstance(values, np.ma.MaskedArray):
        values = da.from_array(values, chunks="16MB" if values.dtype.kind in "biuf" else -1, name=False, asarray=False)
    if isinstance(values, np.ndarray):
        return InMemory(np.asarray(values))
    if np.isnan(values.shape).any():
        try:
            values = values.copy().compute_chunk_sizes()  # It changes the array that it is called on.
        except Exception as error:
            raise BigPCAError(
                f"Cannot compute the Dask array's chunks: {error!r}. Check what it is made from."
            ) from error
    if isinstance(values._meta, np.ma.MaskedArray) and values.dtype.kind in "biu":
        values = values.astype(np.float64)  # Masked entries will be NaN.
    return Computed(values)
