"""Loaded into other processes, to count their reads, hold them half-way, and kill them. It acts through a folder."""

import os
import time
from pathlib import Path

from bigpca.engine.graph import Work
from bigpca.stores.zarr_files import ChunkFiles

_stream = ChunkFiles._stream


def reads(folder):
    return len((folder / "reads").read_bytes()) if (folder / "reads").exists() else 0


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)


def install(folder):
    def stream(self, key):
        with (folder / "reads").open("ab") as log:
            log.write(b".")
        wait_for(lambda: not (folder / "hold").exists() or reads(folder) < int((folder / "hold").read_text()))
        return _stream(self, key)

    def slabs(self, store, boxes, slabs=Work._slabs):
        for slab in slabs(self, store, boxes):
            yield slab
            try:
                (folder / "die").unlink()
            except FileNotFoundError:
                continue
            os._exit(1)

    ChunkFiles._stream, Work._slabs = stream, slabs


def dask_setup(worker):
    install(Path(os.environ["TRIPWIRE"]))
