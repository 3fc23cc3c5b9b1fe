"""Arrays of any dimension, wherever they are kept, read one box at a time at a known cost in memory."""

from bigpca.stores.base import Slab, Store
from bigpca.stores.copies import Keeping, Kept, Scratch
from bigpca.stores.grid import Box, Grid, extent
from bigpca.stores.indexed import Indexed
from bigpca.stores.memory import Computed, InMemory
from bigpca.stores.raw import RawFile
from bigpca.stores.zarr_files import zarr_store

__all__ = [
    "Box",
    "Computed",
    "Grid",
    "InMemory",
    "Indexed",
    "Keeping",
    "Kept",
    "RawFile",
    "Scratch",
    "Slab",
    "Store",
    "extent",
    "zarr_store",
]
