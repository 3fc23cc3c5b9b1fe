"""Uncompressed arrays in files. They are read, not mapped, because mapped pages count as resident memory."""

import math
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

import dask
import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, size_text
from bigpca.stores.base import Slab, Store, unreadable
from bigpca.stores.grid import Box, Grid, Shape, extent, within


def read_box(path: Path, offset: int, shape: Shape, box: Box, out: Array) -> None:
    """Fill ``out`` with a box of the C-ordered array that starts ``offset`` bytes into a file."""
    # One read covers the last axis that the box cuts, and all the axes after it.
    cut = max((axis for axis, n in enumerate(out.shape) if n < shape[axis]), default=0)
    if not out[(0,) * cut].flags.c_contiguous:
        values = np.empty(out.shape, out.dtype)
        read_box(path, offset, shape, box, values)
        out[...] = values
        return
    strides = [math.prod(shape[axis + 1 :]) * out.itemsize for axis in range(len(shape))]
    corner = offset + sum(span.start * stride for span, stride in zip(box, strides, strict=True))
    with path.open("rb") as file:
        for index in np.ndindex(out.shape[:cut]):
            file.seek(corner + sum(i * stride for i, stride in zip(index, strides, strict=False)))
            run = out[index].reshape(-1).view(np.uint8)
            if file.readinto(run.data) < run.size:
                raise EOFError("the file ends early")


class RawFile(Store):
    """The array behind a whole ``numpy.memmap``, such as a ``.npy`` file."""

    def __init__(self, mapped: np.memmap[Any, Any]) -> None:
        self.path, self.offset = Path(str(mapped.filename)), mapped.offset
        self.grid, self.dtype, self.fortran = Grid.regular(mapped.shape), mapped.dtype, not mapped.flags.c_contiguous

    def read(self, box: Box) -> Array:
        order = slice(None, None, -1 if self.fortran else 1)
        values = self.empty(box[order])
        try:
            read_box(self.path, self.offset, self.shape[order], box[order], values)
        except (OSError, EOFError) as error:
            raise unreadable("the values", self.path, error) from error
        return values.T if self.fortran else values

    def footprint(self, slab: Shape) -> int:
        return self.size_of(slab)


class Scratch(Store):
    """A temporary copy on disk, written in the boxes of one grid and read in any others.

    Each box has a file, so that no two tasks write to one. The files go when the object that
    created the folder does, or when Python exits.
    """

    def __init__(self, grid: Grid, dtype: np.dtype[Any]) -> None:
        self.files, self.grid, self.dtype = grid, Grid.regular(grid.shape), dtype

    def create(self) -> None:
        parent, size = (
            Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir()),
            self.size_of(self.shape),
        )
        try:
            if (free := shutil.disk_usage(parent).free) < size:
                raise OSError(f"only {size_text(free)} is free")
            self.folder = Path(tempfile.mkdtemp(prefix="bigpca-", dir=parent)).absolute()
        except OSError as error:
            raise self._failure(parent, error) from error
        self.remove = weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "remove"}

    def write(self, slab: Slab) -> None:
        """Store a whole box, or the next rows of one."""
        (part,) = self.files.overlaps(slab.box)
        first = slab.box[0].start - part.chunk[0].start
        try:
            with self._path(part.key).open("r+b" if first else "wb") as file:
                file.seek(self.size_of((first, *extent(part.chunk)[1:])))
                file.write(np.ascontiguousarray(slab.values, self.dtype).reshape(-1).view(np.uint8).data)
        except OSError as error:
            raise self._failure(self.folder.parent, error) from error

    def read(self, box: Box) -> Array:
        values = self.empty(box)
        try:
            for key, chunk, shared in self.files.overlaps(box):
                read_box(self._path(key), 0, extent(chunk), within(shared, chunk), values[within(shared, box)])
        except (OSError, EOFError) as error:
            raise self._failure(self.folder.parent, error) from error
        return values

    def footprint(self, slab: Shape) -> int:
        return self.size_of(slab) + min(self.size_of(slab), self.size_of(self.files.largest))

    def _path(self, key: Shape) -> Path:
        return self.folder / ".".join(map(str, key))

    def _failure(self, parent: Path, cause: Exception) -> BigPCAError:
        return BigPCAError(
            f"The data's chunks run across the way it must be read, so it needs a temporary copy of "
            f"{size_text(self.size_of(self.shape))} in {parent}, which failed: {cause}. Set DASK_TEMPORARY_DIRECTORY "
            "to a folder that has room and that every worker sees, or raise memory=."
        )
