"""Arrays of any dimension, wherever they are kept, read one box at a time at a known cost in memory."""

from bigpca.stores.base import Slab, Store
from bigpca.stores.grid import Box, Grid, extent
from bigpca.stores.indexed import Indexed
from bigpca.stores.memory import Computed, InMemory, Kept
from bigpca.stores.raw import RawFile, Scratch
from bigpca.stores.zarr_files import zarr_store

__all__ = [
    "Box",
    "Computed",
    "Grid",
    "InMemory",
    "Indexed",
    "Kept",
    "RawFile",
    "Scratch",
    "Slab",
    "Store",
    "extent",
    "zarr_store",
]
