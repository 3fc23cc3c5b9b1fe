"""Dense and sparse arrays, wherever they are kept, read one box at a time at a known cost in memory."""

from bigpca.stores.base import Slab, Sparsity, Store, Streamed
from bigpca.stores.compressed import Compressed
from bigpca.stores.computed import Computed, ComputedSparse
from bigpca.stores.copies import Kept, Scratch
from bigpca.stores.grid import Box, Grid, extent
from bigpca.stores.indexed import Indexed
from bigpca.stores.memory import InMemory, Masked
from bigpca.stores.on_workers import OnWorkers
from bigpca.stores.raw import RawFile
from bigpca.stores.stacked import Stacked
from bigpca.stores.stash import Stash
from bigpca.stores.zarr_files import local_folder, zarr_location, zarr_store

__all__ = [
    "Box",
    "Compressed",
    "Computed",
    "ComputedSparse",
    "Grid",
    "InMemory",
    "Indexed",
    "Kept",
    "Masked",
    "OnWorkers",
    "RawFile",
    "Scratch",
    "Slab",
    "Sparsity",
    "Stacked",
    "Stash",
    "Store",
    "Streamed",
    "extent",
    "local_folder",
    "zarr_location",
    "zarr_store",
]
