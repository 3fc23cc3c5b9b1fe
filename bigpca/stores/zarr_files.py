"""Zarr arrays. Local chunk files are decoded as streams, straight into the buffer that will be used.

Zarr itself holds a chunk three times over as it reads (stored, decoded, copied), and touching those fresh
pages takes as long as decoding. Layouts that cannot be streamed are left to it.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import zstandard
from isal import igzip

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.libraries import numcodecs, zarr
from bigpca.paths import is_remote, local_names
from bigpca.stores.base import RAW_PACE, Slab, reporting, retained
from bigpca.stores.grid import Box, Grid, Shape, extent, within
from bigpca.stores.raw import read_exactly
from bigpca.stores.zarr_chunks import LEFT_OUT, ZarrChunks, ZarrIndexed, sharding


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
    pace: float


_CODECS = {
    "": _Codec(lambda file: file, lambda size: 0, RAW_PACE),
    "zstd": _Codec(_zstd, lambda size: min(size, 2**23) + 2**19, 0.8e-9),  # The window of levels up to 19.
    "gzip": _Codec(lambda file: igzip.GzipFile(fileobj=file), lambda size: min(size, 2**23), 2e-9),
    "blosc": _Codec(_blosc, lambda size: 2 * size + retained(size), 0.4e-9),  # Both are allocated anew for each chunk.
}


def zarr_store(array: zarr.Array[Any], gapless: bool = False) -> ZarrChunks:
    """The quickest way to read a Zarr array. A ``gapless`` one has no long stretch of zeros, and so omits no chunk."""
    metadata: Any = array.metadata.to_dict()
    if (grid := metadata.get("chunk_grid", {"name": "regular"})["name"]) != "regular":
        raise BigPCAError(f"{store_name(array)} has a {grid} grid of chunks. Write it again with chunks of one shape.")
    layout = _plain_layout(metadata)
    if (folder := local_folder(array)) and layout is not None and layout[0] in _CODECS:
        return ChunkFiles(array, folder, *layout, gapless)
    return ZarrIndexed(array, store_name(array), gapless)


def zarr_location(path: Path, writable: bool = False) -> Any:
    """A store at a path or a URL."""
    remote: Any = path
    if is_remote(path):
        return zarr.storage.FsspecStore.from_url(str(path), dict(remote.storage_options), read_only=not writable)
    return zarr.storage.LocalStore(path, read_only=not writable)


def store_name(node: zarr.Array[Any] | zarr.Group) -> str:
    """Where an array or group is, for a message."""
    store = node.store
    root = store.fs.unstrip_protocol(store.path) if isinstance(store, zarr.storage.FsspecStore) else str(store)
    return f"{root}/{node.path}".rstrip("/").removeprefix("file://")


def local_folder(node: zarr.Array[Any] | zarr.Group) -> Path | None:
    """Where an array or group lies, if its store is an ordinary folder."""
    store = node.store
    if type(store) is zarr.storage.LocalStore:
        return Path(store.root, node.path).absolute()
    if type(store) is zarr.storage.FsspecStore and "file" in store.fs.protocol:
        return Path(store.path, node.path).absolute()
    return None


def _plain_layout(metadata: dict[str, Any]) -> tuple[str, str] | None:
    """The compressor's name and the byte order, if chunks are values in C order behind one compressor at most."""
    if metadata["zarr_format"] == 2:
        if metadata["order"] != "C" or metadata["filters"]:
            return None
        return (metadata["compressor"] or {"id": ""})["id"], metadata["dtype"][0]
    serializer, *compressors = (sharding(metadata) or metadata)["codecs"]
    if serializer["name"] != "bytes" or len(compressors) > 1 or metadata.get("storage_transformers"):
        return None
    big = serializer.get("configuration", {}).get("endian") == "big"
    return compressors[0]["name"] if compressors else "", ">" if big else "<"


def _part(file: BinaryIO, start: int, length: int) -> bytes:
    file.seek(start, io.SEEK_END if start < 0 else io.SEEK_SET)
    return file.read(length)


class ChunkFiles(ZarrChunks):
    """A Zarr array in a local folder, with one file for each chunk or shard."""

    def __init__(self, array: zarr.Array[Any], folder: Path, compressor: str, byte_order: Any, gapless: bool) -> None:
        super().__init__(array, str(folder), gapless)
        self.folder, self.compressor, self.chunk = folder, compressor, array.chunks
        self.pace = _CODECS[compressor].pace
        self.grid, self.dtype = Grid.regular(array.shape, array.chunks), array.dtype.newbyteorder(byte_order)

    def file_names(self) -> set[str]:
        return set(local_names(self.folder))

    def file_parts(self, names: Sequence[str], start: int, length: int) -> list[bytes]:
        parts = []
        for name in names:
            with reporting(f"chunk {name}", self.folder), (self.folder / name).open("rb") as file:
                parts.append(_part(file, start, length))
        return parts

    def streams(self, box: Shape) -> bool:
        return box == self.grid.largest

    def footprint(self, slab: Shape) -> int:
        codec = _CODECS[self.compressor]
        padded = self.size_of((min(slab[0], self.chunk[0]), *self.chunk[1:]))
        return (
            self.size_of(slab)
            + (padded if slab[1:] != self.chunk[1:] else 0)
            + codec.footprint(self.size_of(self.chunk))
            + (self.size_of(self.chunk) if self.sharding else 0)
        )

    def read(self, box: Box) -> Array:
        values = self.empty(box)
        for key, chunk, _ in self.grid.overlaps(box):
            with self._stream(key) as fill:
                fill(values[within(chunk, box)])
        return values

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        if size is None:
            yield from super().slabs(box, size)
            return
        (part,), boxes = self.grid.overlaps(box), self.cut(box, size)
        buffer = self.empty(boxes[0])
        with self._stream(part.key) as fill:
            for slab in boxes:
                fill(values := buffer[: extent(slab)[0]])
                yield Slab(slab, values)

    @contextmanager
    def in_order(self, span: slice, size: int) -> Iterator[Callable[[Array], None]]:
        (step,), position = self.chunk, span.start - span.start % self.chunk[0]
        chunk: Any = None

        def fill(out: Array) -> None:
            nonlocal position, chunk
            while len(out):
                if position % step == 0:
                    stack.close()
                    chunk = stack.enter_context(self._stream((position // step,)))
                count = min(len(out), step - position % step)
                chunk(out[:count])
                out, position = out[count:], position + count

        with ExitStack() as stack:
            while position < span.start < span.stop:
                fill(np.empty(min(size, span.start - position), self.dtype))
            yield fill

    @contextmanager
    def _stream(self, key: Shape) -> Iterator[Callable[[Array], None]]:
        """Open a chunk, and give a function that fills an array with its next rows."""
        file_key, place = zip(*map(divmod, key, self.per_file), strict=True)
        name, codec = self.metadata.encode_chunk_key(file_key), _CODECS[self.compressor]
        reading = partial(reporting, f"chunk {name}", self.folder)

        def fill(out: Array) -> None:
            with reading():
                self._fill(stream, out)

        with ExitStack() as stack:
            with reading():
                try:
                    file = stack.enter_context(open(f"{self.folder}/{name}", "rb", buffering=0))  # noqa: PTH123
                except (FileNotFoundError, NotADirectoryError):
                    file = None
                    self.folder.stat()  # Zarr omits chunks that hold only the fill value; a lost store is an error.
                stored = self._in_shard(file, place) if file and self.sharding else file
                stream = None if stored is None else stack.enter_context(codec.open(stored))
                if stored is None:
                    self.check_omitted(file_key, self.grid.box(key), has_file=file is not None)
            if stream is None:
                yield lambda out: out.fill(self.fill)
                return
            yield fill
            with reading():  # Reading to the end checks the length, and the checksum if there is one.
                while stream.read(2**16):
                    pass
                if stream.tell() != self.size_of(self.chunk):
                    raise EOFError(f"it holds {stream.tell():,} bytes of values, not {self.size_of(self.chunk):,}")

    def _in_shard(self, file: BinaryIO, place: Shape) -> BinaryIO | None:
        """A chunk's bytes, which the shard's index locates, unless it was left out."""
        offset, size = self.parse_index(_part(file, *self.index_place()))[place].tolist()
        if size == LEFT_OUT:
            return None
        end = file.seek(0, io.SEEK_END)
        file.seek(offset)
        return io.BytesIO(file.read(min(size, end)))

    def _fill(self, stream: Any, out: Array) -> None:
        # Chunks at the edges are stored padded to the full shape.
        direct = out.shape[1:] == self.chunk[1:] and out.flags.c_contiguous and out.dtype == self.dtype
        rows = out if direct else np.empty((len(out), *self.chunk[1:]), self.dtype)
        read_exactly(stream, rows)
        if not direct:
            out[...] = rows[tuple(map(slice, out.shape))]
