"""Arrays and tables that the caller has already opened."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from bigpca.errors import BigPCAError
from bigpca.libraries import da, zarr
from bigpca.matrix import Source
from bigpca.sources import annotated, frames, hdf5, labelled, zarr_stores
from bigpca.sources.request import Request
from bigpca.sources.values import files_behind, store_of

_CONVERTING_BYTES = 32  # For each entry of a sparse matrix that is neither CSR nor CSC.


def open_object(data: Any, request: Request) -> Source:
    if isinstance(data, xr.Dataset):
        return labelled.from_dataset(data, labelled.choose_variable(data, request, "The dataset"))
    if isinstance(data, zarr.Array | zarr.Group):
        return zarr_stores.from_node(data, request)
    if _is_from(data, "anndata") and hasattr(data, "obs"):
        return annotated.from_object(data, request, lambda matrix: open_object(matrix, request._replace(array=None)))
    request.single("the data")
    if _is_from(data, "anndata") and hasattr(data, "var_names"):
        raise BigPCAError('An AnnData\'s raw has no names for the cells. Give the AnnData itself, with array="raw".')
    if _is_from(data, "anndata") and hasattr(data, "group"):  # A backed sparse matrix.
        return open_object(data.group, request)
    if _is_from(data, "h5py") and (hasattr(data, "dtype") or annotated.is_sparse_group(data)):
        return Source(hdf5.store_of_node(data), paths=(Path(data.file.filename).absolute(),))
    if isinstance(data, xr.DataArray):
        return labelled.from_array(data)
    if isinstance(data, pd.DataFrame):
        return frames.from_frame(data)
    if scipy.sparse.issparse(data) and data.format not in ("csr", "csc"):
        request.check_room(held := _CONVERTING_BYTES * data.nnz, "Converting the matrix to CSR", "give it as CSR")
        return Source(store_of(data), held=held)
    if isinstance(data, np.ndarray | da.Array) or scipy.sparse.issparse(data):
        return Source(store_of(data), paths=files_behind(data))
    raise BigPCAError(
        f"bigpca cannot read data of type {type(data).__name__}. Give a path, AnnData, a NumPy, SciPy sparse, Dask or "
        "Zarr array, an xarray DataArray or Dataset, a pandas DataFrame, or a list of those."
    )


def _is_from(data: Any, package: str) -> bool:
    """Without importing the package, which may not be installed."""
    return any(cls.__module__.partition(".")[0] == package for cls in type(data).__mro__)
