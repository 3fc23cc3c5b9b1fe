"""Zarr arrays. Local chunk files are decoded as streams, straight into the buffer that will be used.

Zarr itself holds a chunk three times over as it reads (stored, decoded, copied), and touching those fresh
pages takes as long as decoding. Layouts that cannot be streamed are left to it.
"""

import gzip
import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numcodecs
import numpy as np
import zarr
import zstandard
from zarr.storage import FsspecStore, LocalStore

from bigpca.blocks import Array
from bigpca.stores.base import Slab, Store, retained, unreadable
from bigpca.stores.grid import Box, Grid, Shape, extent, within
from bigpca.stores.indexed import Indexed
from bigpca.stores.raw import read_exactly


def _zstd(file: BinaryIO) -> Any:
    return zstandard.ZstdDecompressor().stream_reader(file, read_size=2**18, read_across_frames=True)


def _blosc(file: BinaryIO) -> Any:
    stored = file.read()
    # Blosc trusts the length in its header, and would read past the end of a short file.
    if len(stored) < 16 or int.from_bytes(stored[12:16], "little") != len(stored):
        raise EOFError("its length is not the one in its header")
    return io.BytesIO(numcodecs.Blosc().decode(stored))


class _Codec(NamedTuple):
    open: Callable[[BinaryIO], Any]
    footprint: Callable[[int], int]  # Bytes held while a chunk of so many bytes is open.


_CODECS = {
    "": _Codec(lambda file: file, lambda size: 0),
    "zstd": _Codec(_zstd, lambda size: min(size, 2**23) + 2**19),  # The window of levels up to 19.
    "gzip": _Codec(lambda file: gzip.GzipFile(fileobj=file), lambda size: min(size, 2**23)),
    "blosc": _Codec(_blosc, lambda size: 2 * size),
}


def zarr_store(array: zarr.Array[Any]) -> Store:
    """The quickest way to read a Zarr array."""
    layout = _plain_layout(array.metadata.to_dict())
    if (folder := local_folder(array)) and layout is not None and layout[0] in _CODECS:
        return ChunkFiles(array, folder, *layout)
    return _ZarrIndexed(array, array.chunks, str(array.store_path).removeprefix("file://"))


def local_folder(node: zarr.Array[Any] | zarr.Group) -> Path | None:
    """Where an array or group lies, if its store is an ordinary folder."""
    store = node.store
    if type(store) is LocalStore:
        return Path(store.root, node.path).absolute()
    if type(store) is FsspecStore and "file" in store.fs.protocol:
        return Path(store.path, node.path).absolute()
    return None


def _plain_layout(metadata: dict[str, Any]) -> tuple[str, str] | None:
    """The compressor's name and the byte order, if chunks are values in C order behind one compressor at most."""
    if metadata["zarr_format"] == 2:
        if metadata["order"] != "C" or metadata["filters"]:
            return None
        return (metadata["compressor"] or {"id": ""})["id"], metadata["dtype"][0]
    serializer, *compressors = metadata["codecs"]
    if serializer["name"] != "bytes" or len(compressors) > 1 or metadata.get("storage_transformers"):
        return None
    big = serializer.get("configuration", {}).get("endian") == "big"
    return compressors[0]["name"] if compressors else "", ">" if big else "<"


class _ZarrIndexed(Indexed):
    def footprint(self, slab: Shape) -> int:
        return super().footprint(slab) + retained(self.size_of(slab))

    def _key(self, key: Shape, chunk: Box) -> str:
        file_shape = self.array.shards or self.array.chunks
        return self.array.metadata.encode_chunk_key(tuple(s.start // n for s, n in zip(chunk, file_shape, strict=True)))


class ChunkFiles(Store):
    """A Zarr array in a local folder, with one file for each chunk."""

    quick = True

    def __init__(self, array: zarr.Array[Any], folder: Path, compressor: str, byte_order: Any) -> None:
        self.folder = folder
        self.metadata, self.compressor, self.chunk = array.metadata, compressor, array.chunks
        self.grid, self.dtype = Grid.regular(array.shape, array.chunks), array.dtype.newbyteorder(byte_order)

    def streams(self, box: Shape) -> bool:
        return box == self.grid.largest

    def footprint(self, slab: Shape) -> int:
        codec = _CODECS[self.compressor]
        padded = self.size_of((min(slab[0], self.chunk[0]), *self.chunk[1:]))
        return (
            self.size_of(slab)
            + (padded if slab[1:] != self.chunk[1:] else 0)
            + codec.footprint(self.size_of(self.chunk))
        )

    def read(self, box: Box) -> Array:
        values = self.empty(box)
        for key, chunk, _ in self.grid.overlaps(box):
            with self._stream(key) as fill:
                fill(values[within(chunk, box)])
        return values

    def slabs(self, box: Box, rows: int | None) -> Iterator[Slab]:
        if rows is None:
            yield from super().slabs(box, rows)
            return
        (part,), boxes = self.grid.overlaps(box), self.cut(box, rows)
        buffer = self.empty(boxes[0])
        with self._stream(part.key) as fill:
            for slab in boxes:
                fill(values := buffer[: extent(slab)[0]])
                yield Slab(slab, values)

    @contextmanager
    def _stream(self, key: Shape) -> Iterator[Callable[[Array], None]]:
        """Open a chunk, and give a function that fills an array with its next rows."""
        name, codec = self.metadata.encode_chunk_key(key), _CODECS[self.compressor]
        try:
            with ExitStack() as stack:
                if not (self.folder / name).exists():
                    self.folder.stat()  # Zarr omits chunks that hold only the fill value; a lost store is an error.
                    yield lambda out: out.fill(self.metadata.fill_value or 0)
                    return
                stream = stack.enter_context(codec.open(stack.enter_context((self.folder / name).open("rb"))))
                yield lambda out: self._fill(stream, out)
                # Reading to the end checks the length, and the checksum if there is one.
                while stream.read(2**20):
                    pass
                if stream.tell() != self.size_of(self.chunk):
                    raise EOFError(f"it holds {stream.tell():,} bytes of values, not {self.size_of(self.chunk):,}")
        except MemoryError:
            raise
        except Exception as error:  # Each codec has error types of its own.
            raise unreadable(f"chunk {name}", self.folder, error) from error

    def _fill(self, stream: Any, out: Array) -> None:
        # Chunks at the edges are stored padded to the full shape.
        direct = out.shape[1:] == self.chunk[1:] and out.flags.c_contiguous
        rows = out if direct else np.empty((len(out), *self.chunk[1:]), self.dtype)
        read_exactly(stream, rows)
        if not direct:
            out[...] = rows[tuple(map(slice, out.shape))]
