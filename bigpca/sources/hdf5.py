"""HDF5 files. Dimension labels and scales, where a dataset has them, become names and coordinates."""

import math
import zlib
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import require
from bigpca.matrix import Source
from bigpca.sources import netcdf
from bigpca.sources.conventions import decoded
from bigpca.sources.request import FILE_LIBRARY, Request
from bigpca.stores import Box, Grid, Indexed, extent
from bigpca.stores.grid import within

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5")
_GZIP, _SHUFFLE = 1, 2  # HDF5's numbers for these filters.
_WORTH_INFLATING = 2**13  # Elements in a chunk.
_CACHE = 2**23  # HDF5's own chunk cache.


class _Dataset:
    """A dataset that opens its file for each read, because open handles cannot be sent to workers."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self.path, self.name, self.shape, self.dtype = path, dataset.name, dataset.shape, dataset.dtype
        pipeline = dataset.id.get_create_plist()
        filters = [pipeline.get_filter(number)[0] for number in range(pipeline.get_nfilters())]
        large = dataset.chunks and math.prod(dataset.chunks) >= _WORTH_INFLATING
        self.inflate, self.shuffled = large and filters in ([_GZIP], [_SHUFFLE, _GZIP]), _SHUFFLE in filters

    def __getitem__(self, box: Box) -> Array:
        with _open(self.path) as file:
            dataset = file[self.name]
            if not self.inflate:
                return dataset[box]
            values = np.empty(extent(box), self.dtype)
            for _, chunk, shared in Grid.regular(self.shape, dataset.chunks).overlaps(box):
                values[within(shared, box)] = self._chunk(dataset, chunk)[within(shared, chunk)]
            return values

    def _chunk(self, dataset: Any, chunk: Box) -> Array:
        """Inflate a chunk here: h5py would do it under a lock that all threads share."""
        corner = tuple(span.start for span in chunk)
        stored = dataset.id.get_chunk_info_by_coord(corner)
        if not stored.size or stored.filter_mask:  # Never written, or not compressed after all.
            return dataset[chunk]
        size = math.prod(dataset.chunks) * self.dtype.itemsize
        raw = np.frombuffer(zlib.decompress(dataset.id.read_direct_chunk(corner)[1], bufsize=size), np.uint8)
        raw = numcodecs.Shuffle(self.dtype.itemsize).decode(raw) if self.shuffled else raw
        return raw.view(self.dtype).reshape(dataset.chunks)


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
        store.quick = True
        names = tuple(dim.label for dim in dataset.dims)
        source = Source(
            decoded(store, dataset.attrs),
            names if all(names) and len(set(names)) == len(names) else None,
            held=FILE_LIBRARY,
        )
        for name, dim, length in zip(source.dims, dataset.dims, dataset.shape, strict=True):
            if len(dim) and (scale := dim[0]).shape == (length,):
                source.coords.coords[name] = xr.Variable(
                    name, scale.asstr("utf-8")[:] if scale.dtype.kind in "SO" else scale[:]
                )
        return source


def _open(path: Path) -> Any:
    return require("h5py", "hdf5", "Reading HDF5").File(path, "r")
