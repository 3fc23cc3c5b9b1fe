"""Arrays and tables that the caller has already opened."""

from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
import zarr

from bigpca.errors import BigPCAError
from bigpca.matrix import Source
from bigpca.sources import frames, labelled, zarr_stores
from bigpca.sources.request import Request
from bigpca.sources.values import files_behind, store_of


def open_object(data: Any, request: Request) -> Source:
    if isinstance(data, xr.Dataset):
        return labelled.from_dataset(data, labelled.choose_variable(data, request, "The dataset"))
    if isinstance(data, zarr.Array | zarr.Group):
        return zarr_stores.from_node(data, request)
    request.single("the data")
    if isinstance(data, xr.DataArray):
        return labelled.from_array(data)
    if isinstance(data, pd.DataFrame):
        return frames.from_frame(data)
    if isinstance(data, np.ndarray | da.Array):
        return Source(store_of(data), paths=files_behind(data))
    raise BigPCAError(
        f"bigpca cannot read data of type {type(data).__name__}. Give a path, a dense NumPy, Dask or Zarr array, "
        "an xarray DataArray or Dataset, or a pandas DataFrame."
    )
