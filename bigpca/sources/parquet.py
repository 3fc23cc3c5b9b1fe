"""Parquet files. Each column of each row group is a chunk."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.matrix import Source
from bigpca.sources.frames import table_source, unique_names
from bigpca.sources.request import Request
from bigpca.stores import Box, Grid, Store
from bigpca.stores.base import reporting

SUFFIXES = (".parquet", ".pq")
_TEXT_CELL = 150  # Bytes.
_READ_AT_ONCE = 2**20  # Values.
_FOOTER = 12  # Bytes in memory for each of the footer's, which describes every chunk.


def open_path(path: Path, request: Request) -> Source:
    import pyarrow as pa
    from pyarrow import parquet

    request.single(path)
    footer = _FOOTER * _footer_size(path)
    request.check_room(footer, f"Holding the layout of {path}", "write it again with fewer row groups")
    with path.open("rb") as stored, parquet.ParquetFile(stored) as file:
        schema, metadata = file.schema_arrow, file.metadata
        if len(set(schema.names)) < len(schema.names):
            raise BigPCAError(f"{path} has columns of the same name. Write it again with unique names.")
        noted = schema.pandas_metadata or {}
        index = [name for name in noted.get("index_columns", []) if name in schema.names]
        codes = [column["name"] for column in noted.get("columns", []) if column["pandas_type"] == "categorical"]
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        numbers = {f.name for f in schema if f.name not in codes and any(kind(f.type) for kind in kinds)}
        words = [name for name in schema.names if name not in index and name not in numbers]
        needed = _TEXT_CELL * metadata.num_rows * len(index + words)
        request.check_room(footer + needed, f"Holding the names and text of {path}", "store it with fewer such columns")
        labels = file.read(words + index).to_pandas()
    names = [name for name in schema.names if name not in index]
    rows = labels.index if len(labels) == metadata.num_rows else pd.RangeIndex(metadata.num_rows)
    first_is_text = names[:1] == words[:1] != [] and (
        pa.types.is_string(t := schema.field(names[0]).type) or pa.types.is_large_string(t)
    )
    if (first_is_text and not index) if request.row_names is None else (request.row_names and not index):
        first = labels.iloc[:, 0] if words[:1] == names[:1] else pd.read_parquet(path, columns=names[:1]).iloc[:, 0]
        rows, names = pd.Index(first.to_numpy()), names[1:]
    others = {
        names.index(name): column for name, (_, column) in zip(words, labels.items(), strict=True) if name in names
    }
    single = all(schema.field(name).type == pa.float32() for name in names if name not in words)
    read = [name if at not in others or others[at].dtype.kind == "b" else None for at, name in enumerate(names)]
    groups = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
    store = _RowGroups(path, metadata, groups, read, np.dtype(np.float32 if single else np.float64))
    rows = unique_names(rows, "The table", "row") if rows.dtype.kind == "O" and rows.nlevels == 1 else rows
    pa.default_memory_pool().release_unused()
    return replace(table_source(store, rows, pd.Index(names), others), held=footer)


def _footer_size(path: Path) -> int:
    """Or zero, for a file that Arrow is going to refuse."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8))
        ending = file.read()
    return int.from_bytes(ending[:4], "little") if ending[4:] == b"PAR1" else 0


class _RowGroups(Store):
    """Columns whose name is None read as zeros."""

    def __init__(
        self, path: Path, metadata: Any, groups: list[int], names: list[str | None], dtype: np.dtype[Any]
    ) -> None:
        self.path, self.metadata, self.names, self.dtype = path, metadata, names, dtype
        self.numbers, self.grid = np.flatnonzero(groups), Grid.ragged([groups, [1] * len(names)])

    def read(self, box: Box) -> Array:
        import pyarrow as pa
        from pyarrow import parquet

        groups = [int(self.numbers[part.key[0]]) for part in self.grid.overlaps((box[0], slice(0, 1)))]
        values = np.zeros((box[0].stop - box[0].start, len(names := self.names[box[1]])), self.dtype, order="F")
        step = max(1, _READ_AT_ONCE // len(values))
        with reporting(f"rows {box[0].start:,} to {box[0].stop - 1:,}", self.path), self.path.open("rb") as stored:
            file = parquet.ParquetFile(stored, metadata=self.metadata, pre_buffer=False)
            for start in range(0, len(names), step):
                wanted = {name: at for at, name in enumerate(names[start : start + step], start) if name is not None}
                table = file.read_row_groups(groups, list(wanted), use_threads=False)
                for name, at in wanted.items():
                    values[:, at] = table[name].cast("float64", safe=False).to_numpy()
                del table
        pa.default_memory_pool().release_unused()  # Or Arrow keeps it for a thread that may not come again.
        return values

    def footprint(self, slab: tuple[int, ...]) -> int:
        return self.size_of(slab) + 5 * 8 * min(slab[0] * slab[1], max(_READ_AT_ONCE, slab[0]))
