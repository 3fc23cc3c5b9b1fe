"""Write any input as a Zarr store that later fits read quickly."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks.sparse import float_dtype
from bigpca.errors import BigPCAError
from bigpca.libraries import require, zarr
from bigpca.matrix import Matrix, Tile
from bigpca.matrix.annotations import as_series, free_name
from bigpca.options import Options
from bigpca.outputs import replacing
from bigpca.passes import Reader, Session, open_matrix
from bigpca.passes.sinks import Sink, Written, ZarrSink, write_all
from bigpca.paths import PathLike, StorageOptions, as_path, check_apart, files_under, resolved, without_secrets
from bigpca.planning import find_route
from bigpca.planning.demand import of_writing
from bigpca.result import Labeller, encoding
from bigpca.result.storage import check_written
from bigpca.stores import zarr_location
from bigpca.stores.zarr_chunks import WRITTEN_WHOLE
from bigpca.summaries import Total

_CHUNK = 2**20  # Values.
_BAND = 2**22  # The most values in a row of chunks, which is what a task writes at once.


def convert(
    data: Any,
    out: PathLike,
    *,
    observation_dim: str | int | None = None,
    transpose: bool = False,
    array: str | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    observations: Any = None,
    features: Any = None,
    metadata: Any = None,
    allow_holes: bool = False,
    memory: str | int | None = None,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Write data and its labels as a new Zarr store with observations first, in bounded memory.

    Dense data becomes the variable ``values`` of an xarray store, and sparse data an AnnData store in CSR.
    In the former, spaces in the names of coordinates become underscores.
    Nothing at ``out`` is ever replaced. The other arguments are those of :func:`bigpca.pca`.

    Examples
    --------
    >>> import tempfile, xarray as xr
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     convert(np.arange(6).reshape(2, 3), f"{folder}/x.zarr", transpose=True)
    ...     xr.load_dataset(f"{folder}/x.zarr", engine="zarr")["values"].values.tolist()
    [[0, 3], [1, 4], [2, 5]]
    """
    arguments = {name: value for name, value in locals().items() if name != "data"}
    with without_secrets(storage_options), Session(Options(**arguments)) as session:
        matrix, target = open_matrix(session, data), resolved(as_path(out, storage_options))
        with replacing(target, partial(_check, target, matrix)) as folder, Reader(matrix, session.engine) as reader:
            session.engine.check_seen([folder.parent])
            precision = "float64" if matrix.sparsity else float_dtype(matrix.store.dtype).name
            band = 8 * (_CHUNK if matrix.sparsity else max(_BAND, math.prod(matrix.labels.feature_sizes.values())))
            reader.follow(find_route(matrix, of_writing(matrix, precision, band), session.engine.resources))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
                group = zarr.open_group(zarr_location(folder, writable=True), mode="w", zarr_format=3)
                (_write_sparse if matrix.sparsity else partial(_write_dense, units=session.units))(reader, group)
                check_written(folder / "X" if matrix.sparsity else folder)


def _check(target: Path, matrix: Matrix) -> None:
    check_apart(target, matrix.paths)
    if files_under(target):
        raise BigPCAError(f"{target} exists already. Remove it, or choose another path.")


def _new_array(group: zarr.Group, name: str, **layout: Any) -> Any:
    """Every chunk is written, so that an absent one is damage."""
    return group.create_array(name, config={"write_empty_chunks": True}, attributes={WRITTEN_WHOLE: 1}, **layout)


def _write_dense(reader: Reader, group: zarr.Group, units: list[str]) -> None:
    (n, p), labeller = reader.matrix.shape, Labeller(reader.matrix.labels, reserved=["values"])
    grid, dtype = tuple(reader.matrix.labels.feature_sizes.values()), reader.matrix.store.dtype
    rows, cells = max(1, min(n, _BAND // math.prod(grid))), math.prod(grid)
    # A wide matrix is read in bands of features, so its chunks are cut both ways.
    first = grid[0] if n >= cells else max(1, min(grid[0], 2 * _BAND // n // (cells // grid[0])))
    dims = [labeller.observation_dim, *labeller.feature_dims]
    dtype = dtype.newbyteorder("=") if cells == p else float_dtype(dtype)
    array = _new_array(
        group, "values", shape=(n, *grid), chunks=(rows, first, *grid[1:]), dtype=dtype, dimension_names=dims
    )
    array.attrs.update({"units": units[0]} if len(units) == 1 else {})
    reader.write(partial(_dense_rows, grid, reader.matrix.labels.cells, dtype), ZarrSink(array), "Writing")
    coords = labeller.coords
    for name in set(map(str, coords.coords)) - set(dims):
        if (joined := "_".join(name.split())) != name:  # xarray lists coordinates with spaces between them.
            coords = coords.rename({name: free_name(joined, coords)})
    labels = encoding.encode(coords, []).drop_attrs(deep=False)
    labels.to_zarr(group.store, mode="a", consolidated=False, write_empty_chunks=True)
    zarr.consolidate_metadata(group.store)


def _dense_rows(grid: tuple[int, ...], cells: Any, dtype: Any, sink: Sink, tiles: Iterator[Tile]) -> Written:
    def on_grid(values: Any) -> Any:
        rows = values.astype(dtype) if cells is None else np.full((len(values), math.prod(grid)), np.nan, dtype)
        if cells is not None:
            rows[:, cells] = values
        return rows.reshape(-1, *grid)

    return write_all(sink, (Tile(where, on_grid(values)) for where, values in tiles))


def _write_sparse(reader: Reader, group: zarr.Group) -> None:
    write = require("anndata.io", "single-cell", "Writing sparse data").write_elem
    matrix, labels = reader.matrix, Labeller(reader.matrix.labels, reserved=["_index"])
    indptr = np.concatenate([[0], *reader.fold(_lengths, "Counting").value]).cumsum()
    x = group.create_group(
        "X", attributes={"encoding-type": "csr_matrix", "encoding-version": "0.1.0", "shape": matrix.shape}
    )
    _new_array(x, "indptr", data=indptr, chunks=(_CHUNK,))
    for name, dtype in (("indices", np.dtype(np.int32)), ("data", float_dtype(matrix.store.dtype))):
        array = _new_array(x, name, shape=(int(indptr[-1]),), chunks=(_CHUNK,), dtype=dtype)
        reader.write(partial(_entries, name, dtype, indptr), ZarrSink(array), f"Writing {name}")
    for name, dim, length in zip(
        ("obs", "var"), (labels.observation_dim, *labels.feature_dims), matrix.shape, strict=True
    ):
        columns = {
            str(key): as_series(v) for key, v in labels.coords.variables.items() if v.dims == (dim,) and key != dim
        }
        frame = pd.DataFrame(
            {key: c if c.dtype.kind in "biuf" else c.astype("category") for key, c in columns.items()}, range(length)
        )
        write(
            group,
            name,
            frame.set_axis(pd.Index(labels.coords.indexes.get(dim, frame.index).astype(str), object).rename(None)),
        )
    group.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})


def _lengths(tiles: Iterator[Tile]) -> Total:
    return Total([np.diff(tile.values.indptr) for tile in tiles])


def _entries(name: str, dtype: Any, indptr: Any, sink: Sink, tiles: Iterator[Any]) -> Written:
    spans = ((slice(int(indptr[where.start]), int(indptr[where.stop])), lines) for where, lines in tiles)
    return write_all(sink, (Tile(span, getattr(lines, name).astype(dtype)) for span, lines in spans if len(lines.data)))
