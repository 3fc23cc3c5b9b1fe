"""Parts of a result as CSV or Parquet, written a block of rows at a time."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.errors import BigPCAError, listing
from bigpca.outputs import check_file, replacing
from bigpca.paths import as_path, resolved
from bigpca.result import check_result, storable_names
from bigpca.result.labelling import POSITION

_BLOCK = 2**20  # Cells.
_FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z) *[-=+@\t\r]")
_VARIANCES = ["explained_variance", "explained_variance_ratio", "singular_values", "relative_error"]


def frames(result: xr.Dataset, table: str) -> Iterator[pd.DataFrame]:
    if table == "variances":
        check_result(result, *_VARIANCES)
        return iter([result[_VARIANCES].reset_coords(drop=True).to_dataframe().reset_index()])
    check_result(result, table)
    return by_component(result[table])


def by_component(array: xr.DataArray) -> Iterator[pd.DataFrame]:
    """A row for each observation or feature: its labels and annotations, then PC1, PC2 and so on."""
    array = (array if "component" in array.dims else array.expand_dims("component")).transpose(..., "component")
    if array.ndim < 2 or not array.size:
        raise BigPCAError(
            f"The {array.name} have shape {array.shape}, so there is no table to write. Export a whole result."
        )
    columns, dims = [f"PC{number}" for number in array.component.values], array.dims[:-1]
    stacked = [dim for dim in dims if isinstance(array.indexes.get(dim), pd.MultiIndex)]
    array = array.reset_index(stacked)
    labels = [
        *(dim for dim in dims if dim not in stacked),
        *(n for n in array.coords if n not in (*array.dims, POSITION)),
    ]
    names = storable_names(labels, reserved=[column.lower() for column in columns])
    step = max(1, _BLOCK * array.shape[0] // array.size)
    edges = np.cumsum([0, *(array.chunks[0] if array.chunks else array.shape[:1])])
    # Each lazy chunk is computed once, however many blocks it makes.
    for first, last in pairwise(edges):
        chunk = array[first:last].compute()
        if dims[0] not in chunk.coords:
            chunk = chunk.assign_coords({dims[0]: np.arange(first, last)})
        for start in range(0, last - first, step):
            block = chunk[start : start + step]
            sizes = dict(zip(dims, block.shape, strict=False))
            left = pd.DataFrame({names[n]: _column(block[n].variable.set_dims(sizes).values) for n in labels})
            yield pd.concat([left, pd.DataFrame(block.values.reshape(-1, len(columns)), columns=columns)], axis=1)


def _column(values: Any) -> Any:
    return np.array(list(map(str, values.ravel())), object) if values.dtype.kind == "O" else values.ravel()


def write(blocks: Iterable[pd.DataFrame], out: str, overwrite: bool, inputs: list[str]) -> None:
    target = resolved(as_path(out))
    with replacing(target, partial(check_target, out, overwrite, inputs)) as path:
        WRITERS[Path(out).suffix.lower()](blocks, path)


def check_target(out: str, overwrite: bool, inputs: list[str]) -> None:
    if Path(out).suffix.lower() not in WRITERS:
        raise BigPCAError(
            f"Cannot tell what kind of table {out} should be. End its name with one of {listing(WRITERS)}."
        )
    check_file(resolved(as_path(out)), overwrite, inputs)


def _write_text(separator: str, blocks: Iterable[pd.DataFrame], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        for number, block in enumerate(blocks):
            text = {name: block[name].map(_inert) for name, dtype in block.dtypes.items() if dtype.kind == "O"}
            block.assign(**text).rename(columns=_inert).to_csv(file, sep=separator, header=number == 0, index=False)


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; after an apostrophe, it is text."""
    return f"'{text}" if _FORMULA.match(text) else text


def _write_parquet(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    import pyarrow as arrow
    from pyarrow import parquet

    tables = (arrow.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


WRITERS: dict[str, Callable[[Iterable[pd.DataFrame], Path], None]] = {
    ".csv": partial(_write_text, ","),
    ".tsv": partial(_write_text, "\t"),
    ".parquet": _write_parquet,
}
