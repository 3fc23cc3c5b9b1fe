"""HDF5 files. Dimension labels and scales, where a dataset has them, become names and coordinates."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from isal import isal_zlib

from bigpca.blocks import Array
from bigpca.libraries import numcodecs, require
from bigpca.matrix import Source
from bigpca.paths import is_remote
from bigpca.sources import annotated, netcdf, tenx
from bigpca.sources.conventions import decoded
from bigpca.sources.downloads import open_downloaded
from bigpca.sources.request import FILE_LIBRARY, Request
from bigpca.stores import Box, Grid, Indexed, Store, extent
from bigpca.stores.base import RAW_PACE
from bigpca.stores.grid import within
from bigpca.stores.handles import reopened

SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad")
_GZIP, _SHUFFLE = 1, 2  # HDF5's numbers for these filters.
_WORTH_INFLATING = 2**11  # Elements in a chunk.
_CACHE = 2**23  # HDF5's own chunk cache.


class _Dataset:
    """A dataset that opens its file in each task, because open handles cannot be sent to workers."""

    def __init__(self, path: Path, dataset: Any) -> None:
        self.path, self.name, self.shape, self.dtype = path, dataset.name, dataset.shape, dataset.dtype
        self.chunks = dataset.chunks
        pipeline = dataset.id.get_create_plist()
        filters = [pipeline.get_filter(number)[0] for number in range(pipeline.get_nfilters())]
        large = dataset.chunks and math.prod(dataset.chunks) >= _WORTH_INFLATING
        plain = dataset.id.get_type() == _h5py().h5t.py_create(dataset.dtype)  # Or HDF5 has to convert it.
        self.inflate, self.shuffled = large and plain and filters in ([_GZIP], [_SHUFFLE, _GZIP]), _SHUFFLE in filters

    def __getitem__(self, box: Box) -> Array:
        with reopened(_open, self.path) as file:
            dataset = file[self.name]
            if not self.inflate:
                return dataset[box]
            values = np.empty(extent(box), self.dtype)
            for _, chunk, shared in Grid.regular(self.shape, self.chunks).overlaps(box):
                values[within(shared, box)] = self._chunk(dataset, chunk)[within(shared, chunk)]
            return values

    def _chunk(self, dataset: Any, chunk: Box) -> Array:
        """Inflate a chunk here: h5py would do it under a lock that all threads share."""
        try:
            skipped_filters, stored = dataset.id.read_direct_chunk(tuple(span.start for span in chunk))
        except (RuntimeError, OSError):  # It was never written; if it is damaged, h5py says so again.
            return dataset[chunk]
        if skipped_filters:
            return dataset[chunk]
        size = math.prod(self.chunks) * self.dtype.itemsize
        raw = np.frombuffer(isal_zlib.decompress(stored, bufsize=size), np.uint8)
        raw = numcodecs.Shuffle(self.dtype.itemsize).decode(raw) if self.shuffled else raw
        return raw.view(self.dtype).reshape(self.chunks)


def open_path(path: Path, request: Request) -> Source:
    with _open(path) as file:
        if "_NCProperties" in file.attrs:
            return open_downloaded(netcdf.open_path, path, request)
        store = partial(_store, path)
        if annotated.holds_anndata(file, request):
            return annotated.from_group(file, request, path, store)
        if tenx.matrix_groups(file):
            return tenx.from_file(file, path, request, store)
        nodes: dict[str, Any] = {}
        file.visititems(nodes.__setitem__)
        if annotated.has_early_layout(file):
            return annotated.from_early_file(path, sum(getattr(node, "nbytes", 0) for node in nodes.values()), request)
        name = str(request.array or "").strip("/")  # It may be a link, which the visit does not follow.
        if name and name in file and annotated.is_sparse_group(nodes.setdefault(name, file[name])):
            return Source(annotated.sparse_store(file[name], store, path), library=FILE_LIBRARY)
        dataset = nodes[request.choose({name: node for name, node in nodes.items() if hasattr(node, "ndim")}, path)]
        names = tuple(dim.label for dim in dataset.dims)
        source = Source(
            decoded(store(dataset), dataset.attrs),
            names if all(names) and len(set(names)) == len(names) else None,
            library=FILE_LIBRARY,
            quantities=((None, dataset.attrs.get("units")),),
        )
        for name, dim, length in zip(source.dims, dataset.dims, dataset.shape, strict=True):
            if len(dim) and (scale := dim[0]).shape == (length,):
                source.coords.coords[name] = xr.Variable(
                    name, scale.asstr("utf-8")[:] if scale.dtype.kind in "SO" else scale[:]
                )
        return source


def store_of_node(node: Any) -> Store:
    """An open dataset, or a sparse matrix's group. Tasks open its file again, if its name still leads there."""
    path = Path(node.file.filename).absolute()
    store = partial(_store, path) if _opens_again(node.file, path) else partial(_through_handle, str(path))
    return store(node) if hasattr(node, "dtype") else annotated.sparse_store(node, store, path)


def _opens_again(file: Any, path: Path) -> bool:
    try:
        with _open(path):
            return file.driver != "core" and os.path.samestat(os.fstat(file.id.get_vfd_handle()), path.stat())
    except (OSError, NotImplementedError, RuntimeError):
        return False


def _through_handle(name: str, dataset: Any, gapless: bool = False) -> Store:
    return Indexed(dataset, dataset.chunks, name, _CACHE)


def _h5py() -> Any:
    return require("h5py", "hdf5", "Reading HDF5")


def _store(path: Path, dataset: Any, gapless: bool = False) -> Store:
    path = path if is_remote(path) else Path(dataset.file.filename).absolute()  # A link may lead to another file.
    values = _Dataset(path, dataset)
    cache = (_CACHE if dataset.chunks and not values.inflate else 0) + _CACHE * is_remote(path)
    store = Indexed(values, dataset.chunks, f"{path}:{dataset.name}", cache)
    store.pace = store.pace if dataset.compression or is_remote(path) else RAW_PACE
    return store


@contextmanager
def _open(path: Any) -> Iterator[Any]:
    with ExitStack() as stack:
        if is_remote(path):  # HDF5 makes many small reads, all over the file.
            blocks = {"cache_type": "blockcache", "cache_options": {"maxblocks": 4}, "block_size": _CACHE // 4}
            path = stack.enter_context(path.fs.open(path.path, "rb", **blocks))
        yield stack.enter_context(_h5py().File(path, "r"))
