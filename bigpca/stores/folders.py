"""Temporary folders for copies of the data."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask
import psutil

from bigpca.errors import BigPCAError, size_text


def _parent() -> Path:
    return Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())


def disk_can_spare(size: int) -> bool:
    """Whether a copy that only saves time may go to the temporary folder: not if that is nearly full, or is memory."""
    try:
        folder = _parent().resolve(strict=True)
        mounts = [mount for mount in psutil.disk_partitions(all=True) if folder.is_relative_to(mount.mountpoint)]
        in_memory = bool(mounts) and max(mounts[::-1], key=lambda m: len(m.mountpoint)).fstype in ("tmpfs", "ramfs")
        return not in_memory and os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 2 * size
    except OSError:
        return False


class Folder:
    """A folder for about ``size`` bytes. It goes when the object that created it does, or when Python exits."""

    def __init__(self, size: int) -> None:
        self.size, self.parent = size, _parent()
        with self.reporting():
            if (free := shutil.disk_usage(self.parent).free) < size:
                raise OSError(f"only {size_text(free)} is free")
            self.path = Path(tempfile.mkdtemp(prefix="bigpca-", dir=self.parent)).absolute()
        self.remove = weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "remove"}

    @contextmanager
    def reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError) as error:
            raise BigPCAError(
                f"To be read in the way that this job needs, the data takes a temporary copy of about "
                f"{size_text(self.size)} in {self.parent}, which failed: {error}. Set DASK_TEMPORARY_DIRECTORY "
                "to a folder that has room and that every worker sees, or raise memory=."
            ) from error
