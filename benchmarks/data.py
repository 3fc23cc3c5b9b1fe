"""The benchmark matrices, and the forms in which they are stored."""

from pathlib import Path
from typing import NamedTuple

import anndata
import h5py
import numcodecs
import numpy as np
import pandas as pd
import scanpy
import scipy.sparse
import xarray as xr
import zarr


class Job(NamedTuple):
    rows: int
    columns: int
    components: int | None
    stiff: bool = False  # float64 with condition number 1e10, all components, no scores.
    counts: bool = False  # Sparse raw counts.
    recipe: bool = False  # Normalised, logged, cut to the 2,000 most variable genes, and scaled.


JOBS = {
    "tall": Job(200_000, 2_000, 50),
    "narrow": Job(5_000_000, 100, 10),
    "wide": Job(1_000, 200_000, 50),
    "stiff": Job(1_000_000, 200, None, stiff=True),
    "medium": Job(300_000, 400, 20),
    "small": Job(5_000, 200, 10),
    "square": Job(10_000, 3_000, 10),
    "cells": Job(400_000, 2_500, 50, counts=True),
    "genes": Job(120_000, 18_000, 50, counts=True),
    "recipe": Job(120_000, 18_000, 50, counts=True, recipe=True),
    "few-cells": Job(3_000, 14_000, 50, counts=True, recipe=True),
}


def cells(job: Job) -> anndata.AnnData:
    """Forty cell types of unequal size, and twenty programs that vary within them. About 6% is stored."""
    rng, blocks = np.random.default_rng(2), []
    levels = rng.normal(-4.4, 1.7, job.columns) + rng.normal(0.3, 1.4, (40, job.columns)) * (
        rng.random((40, job.columns)) < 0.1
    )
    programs = rng.normal(0, 0.5, (20, job.columns)) * (rng.random((20, job.columns)) < 0.05)
    kinds = np.minimum(rng.geometric(0.08, job.rows), 40) - 1
    for part in np.array_split(kinds, max(1, job.rows * job.columns // 10**7)):
        logs = levels[part] + rng.normal(size=(len(part), 20)) @ programs + rng.normal(0, 0.4, (len(part), 1))
        blocks.append(scipy.sparse.csr_matrix(rng.poisson(np.exp(logs)), dtype=np.float32))
    obs = pd.DataFrame({"kind": pd.Categorical(kinds)}, [f"cell-{i}" for i in range(job.rows)])
    return anndata.AnnData(
        scipy.sparse.vstack(blocks), obs, pd.DataFrame(index=[f"gene-{j}" for j in range(job.columns)])
    )


def scanpy_variances(adata: anndata.AnnData, job: Job, **options: object) -> np.ndarray:
    """It changes the data. Scaling leaves the centring to the PCA, which keeps the matrix sparse."""
    if job.recipe:
        scanpy.pp.normalize_total(adata, target_sum=1e4)
        scanpy.pp.log1p(adata)
        scanpy.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
        scanpy.pp.scale(adata, zero_center=False)
    scanpy.pp.pca(adata, n_comps=job.components, **options)
    np.asarray(adata.obsm["X_pca"])
    return adata.uns["pca"]["variance"]


def matrix(job: Job) -> np.ndarray | anndata.AnnData:
    """Sixty factors of slowly falling strength over unit noise, around positive means, as in log expression."""
    if job.counts:
        return cells(job)
    rng = np.random.default_rng(1)
    if job.stiff:
        turn, _ = np.linalg.qr(rng.normal(size=(job.columns, job.columns)))
        return rng.normal(size=job[:2]) * np.geomspace(1, 1e-10, job.columns) @ turn
    patterns = (rng.normal(size=(60, job.columns)) * np.arange(1, 61)[:, None] ** -0.75).astype(np.float32)
    values = rng.standard_normal(job[:2], np.float32)
    values += rng.standard_normal((job.rows, 60), np.float32) @ patterns
    values += rng.uniform(3, 10, job.columns).astype(np.float32)
    return values


def exact_variances(values: np.ndarray, job: Job) -> np.ndarray:
    if job.counts:
        return scanpy_variances(anndata.AnnData(values.X.astype(np.float64)), job, dtype="float64")
    centred = values - values.mean(axis=0, dtype=np.float64)
    triangle = np.linalg.qr(centred if job.rows >= job.columns else centred.T, mode="r")
    return np.linalg.svdvals(triangle)[: job.components] ** 2 / (job.rows - 1)


def store(values: np.ndarray, form: str, path: Path) -> None:
    if form == "counts.zarr":
        return values.write_zarr(path)
    if form.endswith(".h5ad"):
        adata = anndata.AnnData(values.X.tocsc(), values.obs, values.var) if form == "csc.h5ad" else values
        return adata.write_h5ad(path, compression="gzip" if form == "gzip.h5ad" else None)
    rows, columns = values.shape
    band = max(1, 20_000_000 // columns)
    layouts = {
        "zstd.zarr": {"chunks": (band, columns)},
        "blosc-v2.zarr": {"chunks": (band // 10, columns), "zarr_format": 2, "compressors": numcodecs.Blosc()},
        "100kB-chunks.zarr": {"chunks": (max(1, 25_000 // columns), columns)},
        "column-chunks.zarr": {"chunks": (rows, max(1, columns // 20))},
        "sharded.zarr": {"chunks": (band // 50, columns), "shards": (band // 50 * 50, columns)},
    }
    if form in layouts:
        zarr.create_array(path, data=values, **layouts[form])
    elif form == "x.npy":
        np.save(path, values)
    elif form == "x.nc":
        xr.DataArray(values, name="x").to_netcdf(path)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=values, compression="gzip", compression_opts=1, chunks=(band // 50, columns))
