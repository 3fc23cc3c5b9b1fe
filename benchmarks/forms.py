"""The forms in which a matrix is stored, each with the way in which a peer loads it."""

import gzip
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import anndata
import bed_reader
import h5py
import numcodecs
import numpy as np
import pandas as pd
import pyarrow as pa
import scanpy
import scipy.io
import xarray as xr
import zarr
from pyarrow import csv

from benchmarks.data import Spec

_CHUNK = 20_000_000  # Values.


class Form(NamedTuple):
    suffix: str
    write: Callable[[Any, Path], object]
    load: Callable[[Path], Any]


def _zarr(elements: int = _CHUNK, turned: bool = False, per_shard: int = 0, **layout: Any) -> Form:
    def write(values: np.ndarray, path: Path) -> None:
        n, p = values.shape
        chunks = (n, max(1, min(p // 4, elements // n))) if turned else (max(1, min(n, elements // p)), p)
        shards = (chunks[0] * per_shard, p) if per_shard else None
        zarr.create_array(path, data=values, chunks=chunks, shards=shards, **layout)

    return Form(".zarr", write, lambda path: zarr.open_array(path, mode="r")[:])


def _write_hdf5(values: np.ndarray, path: Path, **layout: Any) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, **layout)


def _read_hdf5(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        return file["x"][:]


def _frame(values: np.ndarray) -> pd.DataFrame:
    names = [[f"{letter}{number}" for number in range(n)] for letter, n in zip("sg", values.shape, strict=True)]
    return pd.DataFrame(values.astype(np.float64).round(5), *names).rename_axis("id")


def _write_text(values: np.ndarray, path: Path, before: str = "", after: str = "", turned: bool = False) -> None:
    table = pa.Table.from_pandas((_frame(values).T if turned else _frame(values)).reset_index())
    options = csv.WriteOptions(quoting_style="none", delimiter="," if ".csv" in path.name else "\t")
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        file.write(before.encode())
        csv.write_csv(table, file, options)
        file.write(after.encode())


def _write_described(values: np.ndarray, path: Path, before: str, names: list[str]) -> None:
    table = _frame(values).T.astype(int)
    for name in reversed(names[1:]):
        table.insert(0, name, 1)
    path.write_text(before.format(*values.shape) + table.to_csv(sep="\t", index_label=names[0]))


def _read_genes(path: Path, skip: int, described: int = 0) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", skiprows=skip, index_col=0, comment="!").iloc[:, described:].T


def _write_years(values: np.ndarray, folder: Path) -> None:
    folder.mkdir()
    cube = values[:, : values.shape[1] // 10 * 10].reshape(len(values), 10, -1)
    coords = {"time": pd.date_range("1900", periods=len(cube), freq="h"), "lat": np.linspace(-80, 80, 10)}
    field = xr.DataArray(cube, coords, ("time", "lat", "lon"), name="x")
    for number, rows in enumerate(np.array_split(np.arange(len(cube)), 8)):
        field[rows].to_netcdf(folder / f"{number}.nc")


def _read_years(folder: Path) -> np.ndarray:
    cube = xr.open_mfdataset(sorted(folder.glob("*.nc"))).x.values
    return cube.reshape(len(cube), -1)


def _write_tenx(adata: anndata.AnnData, path: Path) -> None:
    names = adata.var_names.to_numpy("S")
    with h5py.File(path, "w") as file:
        arrays = {"data": adata.X.data.astype("i4"), "indices": adata.X.indices, "indptr": adata.X.indptr}
        for name, array in arrays.items():
            file.create_dataset(f"matrix/{name}", data=array, compression="gzip", compression_opts=1, shuffle=True)
        file["matrix/shape"], file["matrix/barcodes"] = adata.shape[::-1], adata.obs_names.to_numpy("S")
        same = {"feature_type": "Gene Expression", "genome": "simulated"}
        for name in ("id", "name", *same):
            file[f"matrix/features/{name}"] = np.full(len(names), same[name], "S15") if name in same else names


def _write_ranger(adata: anndata.AnnData, folder: Path) -> None:
    folder.mkdir()
    scipy.io.mmwrite(folder / "matrix.mtx", adata.X.T.astype(int))
    (folder / "barcodes.tsv").write_text("\n".join(adata.obs_names))
    (folder / "genes.tsv").write_text("\n".join(f"{name}\t{name}" for name in adata.var_names))


_GEO = '!Series_title\t"simulated"\n!series_matrix_table_begin\n', "!series_matrix_table_end\n"
_COUNTED = "# Program:featureCounts\n", ["Geneid", "Chr", "Start", "End", "Strand", "Length"]
_read_csv = partial(pd.read_csv, index_col=0)

FORMS = {
    "Zarr": _zarr(),
    "Zarr 2, Blosc": _zarr(_CHUNK // 10, zarr_format=2, compressors=numcodecs.Blosc()),
    "Zarr, 100 kB chunks": _zarr(25_000),
    "Zarr, one chunk": _zarr(2**40),
    "Zarr, chunks of columns": _zarr(turned=True),
    "Zarr 2, column-major": _zarr(_CHUNK // 10, zarr_format=2, order="F"),
    "Zarr, sharded": _zarr(_CHUNK // 50, per_shard=50),
    ".npy": Form(".npy", lambda values, path: np.save(path, values), np.load),
    ".npy, column-major": Form(".npy", lambda values, path: np.save(path, np.asfortranarray(values)), np.load),
    "HDF5": Form(".h5", _write_hdf5, _read_hdf5),
    "HDF5, gzip": Form(".h5", partial(_write_hdf5, compression="gzip", compression_opts=1), _read_hdf5),
    "netCDF": Form(".nc", lambda x, path: xr.DataArray(x, name="x").to_netcdf(path), xr.load_dataarray),
    "netCDF, 8 files": Form(".d", _write_years, _read_years),
    "Parquet": Form(".parquet", lambda values, path: _frame(values).to_parquet(path), pd.read_parquet),
    "CSV": Form(".csv", _write_text, _read_csv),
    "CSV, gzip": Form(".csv.gz", _write_text, _read_csv),
    "Excel": Form(
        ".xlsx", lambda x, path: _frame(x).to_excel(path), partial(pd.read_excel, index_col=0, engine="calamine")
    ),
    "GEO": Form(".txt", partial(_write_text, before=_GEO[0], after=_GEO[1], turned=True), partial(_read_genes, skip=2)),
    "GCT": Form(
        ".gct",
        partial(_write_described, before="#1.2\n{1}\t{0}\n", names=["Name", "Description"]),
        partial(_read_genes, skip=2, described=1),
    ),
    "featureCounts": Form(
        ".txt",
        partial(_write_described, before=_COUNTED[0], names=_COUNTED[1]),
        partial(_read_genes, skip=1, described=5),
    ),
    "PLINK": Form(".bed", lambda calls, path: bed_reader.to_bed(path, calls), lambda p: bed_reader.open_bed(p).read()),
    "AnnData Zarr": Form(".zarr", anndata.AnnData.write_zarr, anndata.read_zarr),
    ".h5ad": Form(".h5ad", anndata.AnnData.write_h5ad, anndata.read_h5ad),
    ".h5ad, gzip": Form(".h5ad", partial(anndata.AnnData.write_h5ad, compression="gzip"), anndata.read_h5ad),
    ".h5ad, CSC": Form(
        ".h5ad", lambda a, path: anndata.AnnData(a.X.tocsc(), a.obs, a.var).write_h5ad(path), anndata.read_h5ad
    ),
    "sparse .h5ad": Form(".h5ad", lambda x, path: anndata.AnnData(x).write_h5ad(path), anndata.read_h5ad),
    "10x HDF5": Form(".h5", _write_tenx, scanpy.read_10x_h5),
    "Matrix Market": Form(".10x", _write_ranger, scanpy.read_10x_mtx),
}

values_of = lru_cache(1)(Spec.make)


def stored(spec: Spec, form: str, folder: Path) -> Path:
    """It is written unless an earlier run has left it."""
    place = folder / "-".join(map(str, (*spec, form))).replace(" ", "").replace(",", "-")
    path = place / f"x{FORMS[form].suffix}"
    if not (place / "whole").exists():
        place.mkdir(exist_ok=True)
        FORMS[form].write(values_of(spec), path)
        (place / "whole").touch()
    return path
