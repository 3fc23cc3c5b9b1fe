"""The other tools, each called as its own documentation recommends, and the floors of reading and BLAS."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import anndata
import dask.array as da
import numpy as np
import scanpy
import zarr
import zstandard
from dask.system import CPU_COUNT
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

Prepare = Callable[[anndata.AnnData], object]


def scikit_learn(values: Any, count: int | None, solver: str | None = None) -> np.ndarray:
    """By default with its fastest solver for the shape. With all components, it gives no scores."""
    n, p = values.shape
    solver = solver or ("covariance_eigh" if n > 10 * p else "randomized")
    model = PCA(count, svd_solver=solver, random_state=0)
    model.fit_transform(values) if count else model.fit(values)
    return model.explained_variance_


def dask_ml(path: Path, count: int | None) -> np.ndarray:
    from dask_ml import decomposition

    model = decomposition.PCA(count, svd_solver="full").fit(values := da.from_zarr(path))
    if count:
        model.transform(values).compute()
    return model.explained_variance_


def logged(adata: anndata.AnnData) -> None:
    scanpy.pp.normalize_total(adata, target_sum=1e4)
    scanpy.pp.log1p(adata)


def recipe(adata: anndata.AnnData) -> None:
    """Scaling leaves the centring to the PCA, which keeps the matrix sparse."""
    logged(adata)
    scanpy.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    scanpy.pp.scale(adata, zero_center=False)


def scanpy_pca(adata: anndata.AnnData, count: int | None, *steps: Prepare, **options: object) -> np.ndarray:
    """It changes the data."""
    for step in steps:
        step(adata)
    scanpy.pp.pca(adata, n_comps=count, **options)
    np.asarray(adata.obsm["X_pca"])
    return adata.uns["pca"]["variance"]


def scanpy_on_dask(path: Path, count: int | None, *steps: Prepare) -> np.ndarray:
    if isinstance(node := zarr.open(path, mode="r"), zarr.Array):
        adata = anndata.AnnData(da.from_zarr(node))
    else:
        x = anndata.experimental.read_elem_lazy(node["X"], chunks=(20_000, -1))
        adata = anndata.AnnData(x, anndata.io.read_elem(node["obs"]), anndata.io.read_elem(node["var"]))
    return scanpy_pca(adata, count, *steps, svd_solver="covariance_eigh")


def decode(path: Path) -> None:
    """The floor of one read of a store in zstd: the codec alone, on every core, into a reused buffer."""
    files = [file for chunks in ("c/*/*", "X/*/c/*") for file in path.glob(chunks)]

    def share(first: int) -> None:
        buffer = bytearray(2**20)
        for file in files[first::CPU_COUNT]:
            with zstandard.open(file) as stream:
                while stream.readinto(buffer):
                    pass

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(share, range(CPU_COUNT)))


def multiply(shape: tuple[int, int], count: int, dtype: Any, cross: bool = True) -> None:
    """The floor of BLAS: a cross product and a product with so many vectors, on every core, from tiles in cache."""
    long, short = max(shape), min(shape)
    tile, vectors = np.ones((min(long, max(2048, 2**18 // short)), short), dtype), np.ones((short, count), dtype)

    def share(_: int) -> None:
        for _ in range(-(-long // len(tile) // CPU_COUNT)):
            _ = tile @ vectors, cross and tile.T @ tile

    with threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(share, range(CPU_COUNT)))
