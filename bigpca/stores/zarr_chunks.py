"""Which files a Zarr array has, and the reading of one through Zarr itself.

Zarr reads an absent chunk as the fill value, whether it was left out on purpose, never copied, or lost by the
server for a moment. Once a store has been listed, only a chunk that the listing lacked may read so.
"""

from __future__ import annotations

import asyncio
import math
from abc import abstractmethod
from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.libraries import numcodecs, zarr
from bigpca.stores.base import Store, retained, unreadable
from bigpca.stores.grid import Box, Grid, Shape, extent, within
from bigpca.stores.indexed import Indexed

WRITTEN_WHOLE = "every_chunk_written"  # Attribute of an array that omits no chunk.
LEFT_OUT = 2**64 - 1  # In a shard's index.
_AT_ONCE = 64
_METADATA = {"zarr.json", ".zarray"}
_LONG = 8  # So many zeros in a row are no part of a sparse matrix's arrays.


class ZarrChunks(Store):
    """``files`` is the grid of chunks or, if there are any, of shards. A ``gapless`` array may omit none."""

    indirect = False  # Another library reads it, and may slice or turn it.

    def __init__(self, array: zarr.Array[Any], name: str, gapless: bool) -> None:
        self.metadata, self.name, self.gapless, self.backing = array.metadata, name, gapless, (self,)
        self.files = Grid.regular(array.shape, array.shards or array.chunks)
        self.fill: Any = array.metadata.fill_value or 0
        self.absent: frozenset[Shape] | None = None
        self.per_file = tuple(n // step for n, step in zip(array.shards or array.chunks, array.chunks, strict=True))
        self.sharding, self.written_whole = sharding(array.metadata.to_dict()), WRITTEN_WHOLE in array.attrs
        self.dimension_names = dimension_names(array) or ()

    @abstractmethod
    def file_names(self) -> set[str]:
        """Everything that is stored under the array."""

    @abstractmethod
    def file_parts(self, names: Sequence[str], start: int, length: int) -> list[bytes]:
        """So many bytes of each file, from its beginning or, if ``start`` is negative, its end."""

    def holes(self) -> set[Shape]:
        """The keys of the chunks that are in absent files, or that their shards leave out."""
        absent = self.absent or frozenset()
        holes = {part.key for key in absent for part in self.grid.overlaps(self.files.box(key))}
        shards = [key for key in np.ndindex(*map(len, self.files.starts)) if key not in absent] if self.sharding else []
        for keys in (shards[start : start + _AT_ONCE] for start in range(0, len(shards), _AT_ONCE)):
            names = list(map(self.metadata.encode_chunk_key, keys))
            for key, name, raw in zip(keys, names, self.file_parts(names, *self.index_place()), strict=True):
                try:
                    places = np.argwhere(self.parse_index(raw)[..., 1] == LEFT_OUT)
                except (RuntimeError, ValueError) as error:
                    raise unreadable(f"chunk {name}", self.name, error) from error
                chunks = places + np.multiply(key, self.per_file)
                holes.update(map(tuple, chunks[(chunks < list(map(len, self.grid.starts))).all(axis=1)].tolist()))
        return holes

    def index_place(self) -> tuple[int, int]:
        """Where a shard's index starts, and its length."""
        assert self.sharding is not None
        length = 16 * math.prod(self.per_file) + 4
        return 0 if self.sharding.get("index_location") == "start" else -length, length

    def parse_index(self, raw: bytes) -> Array:
        """The offset and length of each chunk in a shard."""
        assert self.sharding is not None
        big = self.sharding["index_codecs"][0].get("configuration", {}).get("endian") == "big"
        checked = numcodecs.checksum32.CRC32C().decode(raw)
        return np.frombuffer(checked, ">u8" if big else "<u8").reshape(*self.per_file, 2)

    def describe(self, chunk: Shape) -> str:
        key = tuple(number // count for number, count in zip(chunk, self.per_file, strict=True))
        part = "" if key in (self.absent or ()) else "part of "
        return f"{part}chunk {self.metadata.encode_chunk_key(key)}"

    def list_absent(self) -> frozenset[Shape] | None:
        """The keys of the files that are not there, or None if the store cannot be listed."""
        names, keys = self.file_names(), product(*(range(len(starts)) for starts in self.files.starts))
        if not names & _METADATA:
            return None
        return frozenset(key for key in keys if self.metadata.encode_chunk_key(key) not in names)

    def is_fill(self, values: Array) -> Array:
        return np.isnan(values) if self.fill != self.fill else values == self.fill

    def check_omitted(self, key: Shape, box: Box, has_file: bool = False) -> None:
        """For a box whose file is not there, or leaves it out."""
        lost = not has_file and self.absent is not None and key not in self.absent
        if lost or (self.gapless and math.prod(extent(box)) >= _LONG):
            way = "" if self.name.endswith("indices") else " (if the store omits it on purpose, set allow_holes=True)"
            raise FileNotFoundError(f"it is absent{way}")


def dimension_names(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(names) if all(names) and len(set(names)) == array.ndim else None


def absent_files(array: zarr.Array[Any]) -> dict[str, slice]:
    """For an array of one dimension: the name of each file that is not there, and the values that it would hold."""
    step = (array.shards or array.chunks)[0]
    starts = range(0, array.size, max(step, 1))
    spans = {array.metadata.encode_chunk_key((i,)): slice(start, start + step) for i, start in enumerate(starts)}

    async def absent() -> dict[str, slice]:
        found: list[bool] = []
        for start in range(0, len(names := list(spans)), _AT_ONCE):
            found += await asyncio.gather(*((array.store_path / n).exists() for n in names[start : start + _AT_ONCE]))
        return {name: span for (name, span), there in zip(spans.items(), found, strict=True) if not there}

    return zarr.core.sync.sync(absent())


def sharding(metadata: dict[str, Any]) -> dict[str, Any] | None:
    """The settings of the sharding codec, if that is the only one and has the usual index."""
    codecs = metadata.get("codecs", ())
    if [codec["name"] for codec in codecs] != ["sharding_indexed"]:
        return None
    settings = codecs[0]["configuration"]
    return settings if [codec["name"] for codec in settings["index_codecs"]] == ["bytes", "crc32c"] else None


class ZarrIndexed(Indexed, ZarrChunks):
    """Any layout, in any of Zarr's stores."""

    def __init__(self, array: zarr.Array[Any], name: str, gapless: bool) -> None:
        Indexed.__init__(self, array, array.chunks, name)
        ZarrChunks.__init__(self, array, name, gapless)

    def file_names(self) -> set[str]:
        store, prefix = self.array.store, f"{self.array.path}/".lstrip("/")

        async def listing() -> set[str]:
            return {name.lstrip("/").removeprefix(prefix) async for name in store.list_prefix(prefix)}

        try:
            return zarr.core.sync.sync(listing()) if store.supports_listing else set()
        except (OSError, NotImplementedError):  # A web server, or a bucket that may be read but not listed.
            return set()

    def file_parts(self, names: Sequence[str], start: int, length: int) -> list[bytes]:
        span = zarr.abc.store.SuffixByteRequest(length) if start < 0 else zarr.abc.store.RangeByteRequest(0, length)

        async def fetch() -> list[Any]:
            return await asyncio.gather(*((self.array.store_path / name).get(byte_range=span) for name in names))

        try:
            return [b"" if part is None else part.to_bytes() for part in zarr.core.sync.sync(fetch())]
        except OSError as error:
            raise unreadable("the shards", self.name, error) from error

    def read(self, box: Box) -> Array:
        values = super().read(box)
        for key, _, shared in self.files.overlaps(box) if self.absent is not None or self.gapless else ():
            part = values[within(shared, box)]
            if (
                (self.gapless or key not in (self.absent or ()))
                and self.is_fill(part.flat[:1]).all()
                and self.is_fill(part).all()
            ):
                part[...] = self._read_again(key, shared)
        return values

    def footprint(self, slab: Shape) -> int:
        return super().footprint(slab) + retained(self.size_of(slab))

    def _read_again(self, key: Shape, box: Box) -> Array:
        name = self.metadata.encode_chunk_key(key)
        try:
            if not zarr.core.sync.sync((self.array.store_path / name).exists()):
                self.check_omitted(key, self.files.box(key))
        except OSError as error:
            raise unreadable(f"chunk {name}", self.name, error) from error
        return super().read(box)

    def _key(self, key: Shape, chunk: Box) -> str:
        return self.metadata.encode_chunk_key(next(self.files.overlaps(chunk)).key)
