"""HDF5 files. Dimension labels and scales, where a dataset has them, become names and coordinates."""

from pathlib import Path
from typing import Any

import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import require
from bigpca.matrix import Source
from bigpca.sources import netcdf
from bigpca.sources.conventions import decoded
from bigpca.sources.request import FILE_LIBRARY, Request
from bigpca.stores import Box, Indexed

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_CACHE = 2**23  # HDF5's own chunk cache.


class _Dataset:
    """A dataset that opens its file for each read, because open handles cannot be sent to workers."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self.path, self.name, self.shape, self.dtype = path, dataset.name, dataset.shape, dataset.dtype

    def __getitem__(self, box: Box) -> Array:
        with _open(self.path) as file:
            return file[self.name][box]


def open_path(path: Path, request: Request) -> Source:
    with _open(path) as file:
        if "_NCProperties" in file.attrs:
            return netcdf.open_path(path, request)
        request.refuse_anndata(file, path)
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        dataset = nodes[request.choose({name: node for name, node in nodes.items() if hasattr(node, "dtype")}, path)]
        store = Indexed(
            _Dataset(path, dataset), dataset.chunks, f"{path}:{dataset.name}", cache=_CACHE if dataset.chunks else 0
        )
        names = tuple(dim.label for dim in dataset.dims)
        source = Source(
            decoded(store, dataset.attrs),
            names if all(names) and len(set(names)) == len(names) else None,
            held=FILE_LIBRARY,
        )
        for name, dim, length in zip(source.dims, dataset.dims, dataset.shape, strict=True):
            if len(dim) and (scale := dim[0]).shape == (length,):
                source.coords.coords[name] = xr.Variable(
                    name, scale.asstr()[:] if scale.dtype.kind in "SO" else scale[:]
                )
        return source


def _open(path: Path) -> Any:
    return require("h5py", "hdf5", "Reading HDF5").File(path, "r")
