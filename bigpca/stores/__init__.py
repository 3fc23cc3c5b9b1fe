"""Arrays of any dimension, wherever they are kept, read one box at a time at a known cost in memory."""

from bigpca.stores.base import Slab, Store
from bigpca.stores.copies import Keeping, Kept, Scratch
from bigpca.stores.grid import Box, Grid, extent
from bigpca.stores.indexed import Indexed
from bigpca.stores.memory import Computed, InMemory, Masked
from bigpca.stores.raw import RawFile
from bigpca.stores.zarr_files import local_folder, zarr_store

__all__ = [
    "Box",
    "Computed",
    "Grid",
    "InMemory",
    "Indexed",
    "Keeping",
    "Kept",
    "Masked",
    "RawFile",
    "Scratch",
    "Slab",
    "Store",
    "extent",
    "local_folder",
    "zarr_store",
]
