"""The ways to fit: each format, solver, step and treatment of gaps, with what a peer does for the same answer."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scanpy
from sklearn.impute import SimpleImputer
from statsmodels.multivariate import pca as statsmodels

from benchmarks.peers import logged, recipe, scanpy_pca, scikit_learn
from bigpca import steps

COUNT = 10
# The kind of data, and its small and large shapes.
DATA = {
    "tall": ("dense", (3000, 150), (160_000, 500)),
    "square": ("dense", (600, 500), (12_000, 5_000)),
    "wide": ("dense", (60, 8000), (900, 80_000)),
    "table": ("dense", (500, 40), (80_000, 150)),
    "sheet": ("dense", (200, 20), (6_000, 60)),
    "gaps": ("gaps", (1500, 80), (50_000, 400)),
    "ratings": ("ratings", (1500, 500), (15_000, 1_500)),
    "bulk": ("bulk", (16, 15_000), (200, 40_000)),
    "genotypes": ("genotypes", (200, 4000), (1500, 50_000)),
    "counts": ("counts", (2500, 9000), (35_000, 14_000)),
}


class Fit(NamedTuple):
    """``peer`` gets the data once it is loaded. ``estimator`` has that interface's arguments, if it has any."""

    name: str
    data: str
    form: str
    peer_name: str
    peer: Callable[[Any], object]
    options: dict[str, Any]
    flags: str = ""
    estimator: dict[str, Any] | None = None


def _dense(name: str, data: str, form: str, first: Callable[[Any], Any] = np.asarray, **options: Any) -> Fit:
    flags = " ".join(f"--{key.replace('_', '-')}={value}" for key, value in options.items())
    theirs = {"gram": "covariance_eigh", "tsqr": "full", "krylov": "randomized"}.get(options.get("solver", ""))
    own = {key.replace("solver", "svd_solver"): value for key, value in options.items()}
    takes = own.keys() <= {"svd_solver", "scale", "missing"} and not own.get("missing", "").startswith("drop")
    peer = lambda values: scikit_learn(first(values), COUNT, theirs)  # noqa: E731
    return Fit(name, data, form, "scikit-learn", peer, options, flags, own if takes else None)


def _counts(name: str, form: str, flags: str, ours: list[steps.Step], *theirs: Any, **options: Any) -> Fit:
    peer = lambda adata: scanpy_pca(adata, COUNT, *theirs)  # noqa: E731
    return Fit(name, "counts", form, "scanpy", peer, {"steps": ours, **options}, flags, None if ours else {})


def _marked(adata: Any) -> None:
    adata._inplace_subset_var(adata.var["marked"].to_numpy())


def _top(flavor: str, adata: Any) -> None:
    scanpy.pp.highly_variable_genes(adata, n_top_genes=1500, flavor=flavor, subset=True)


def _as_deseq(counts: np.ndarray) -> np.ndarray:
    logs = np.log(counts[:, counts.all(axis=0)])
    values = np.log2(counts / np.exp(np.median(logs - logs.mean(axis=0), axis=1))[:, None] + 32)
    return values[:, np.argsort(values.var(axis=0))[-500:]]


def _as_genotypes(calls: np.ndarray) -> np.ndarray:
    mean = np.nanmean(calls, axis=0)
    return np.nan_to_num((calls - mean) / np.sqrt(mean * (1 - mean / 2) + 1e-12), copy=False)


def _weighted(values: np.ndarray) -> np.ndarray:
    return values * np.sqrt(np.cos(np.radians(np.linspace(-80, 80, values.shape[1], dtype=np.float32))))


def _thirty_products(adata: Any) -> None:
    vectors = np.ones((adata.n_vars, COUNT))
    for _ in range(30):
        adata.X.T @ (adata.X @ vectors)


_LOGS, _LOG_FLAGS = [steps.Normalize(1e4), steps.Log1p()], "--normalize=1e4 --log1p"
_RECIPE = [*_LOGS, steps.TopVariable(2000, "seurat")]
_RECIPE_FLAGS = f"{_LOG_FLAGS} --top=2000 --flavor=seurat --scale"
_MARKED = steps.Select("marked")
_ARRAYS = ["Zarr", "Zarr 2, Blosc", "Zarr, 100 kB chunks", "Zarr, one chunk", "Zarr, chunks of columns"]
_ARRAYS += ["Zarr 2, column-major", "Zarr, sharded", ".npy", ".npy, column-major", "HDF5", "HDF5, gzip", "netCDF"]
_ANNOTATED = ["AnnData Zarr", ".h5ad", ".h5ad, gzip", ".h5ad, CSC", "10x HDF5", "Matrix Market"]
fill_by_em = partial(statsmodels.PCA, ncomp=COUNT, standardize=False, missing="fill-em", method="eig")

FITS = [
    *(_dense(f"Array in memory, {data}", data, "memory") for data in ("tall", "square", "wide")),
    *(_dense(form, "tall", form) for form in _ARRAYS),
    _dense("Zarr, wide", "wide", "Zarr"),
    _dense("netCDF, 8 files", "wide", "netCDF, 8 files"),
    *(_dense(form, "table", form) for form in ("Parquet", "CSV", "CSV, gzip")),
    _dense("Excel", "sheet", "Excel"),
    *(_dense(form, "bulk", form) for form in ("GEO", "GCT", "featureCounts")),
    _dense("PLINK", "genotypes", "PLINK", _as_genotypes, scale="binomial", missing="mean"),
    _counts("AnnData in memory", "memory", "", []),
    *(_counts(f"{form}, with steps", form, _RECIPE_FLAGS, _RECIPE, recipe, scale=True) for form in _ANNOTATED),
    *(_dense(f"`{solver}`", "tall", "Zarr", solver=solver) for solver in ("gram", "tsqr")),
    _dense("`krylov`", "square", "Zarr", solver="krylov"),
    _counts(
        "`FilterCells`",
        ".h5ad",
        "--min-genes=400",
        [steps.FilterCells(min_genes=400)],
        partial(scanpy.pp.filter_cells, min_genes=400),
    ),
    _counts(
        "`FilterGenes`",
        ".h5ad",
        "--min-cells=50",
        [steps.FilterGenes(50)],
        partial(scanpy.pp.filter_genes, min_cells=50),
    ),
    _counts("`Select`", ".h5ad", "--select=marked", [_MARKED], _marked),
    _counts("`Normalize`, `Log1p`", ".h5ad", _LOG_FLAGS, _LOGS, logged),
    _counts(
        "`seurat_v3`",
        ".h5ad",
        "--top=1500 --flavor=seurat_v3",
        [steps.TopVariable(1500, "seurat_v3")],
        partial(_top, "seurat_v3"),
    ),
    _counts(
        "`PearsonResiduals`",
        ".h5ad",
        "--select=marked --pearson-residuals",
        [_MARKED, steps.PearsonResiduals()],
        _marked,
        scanpy.experimental.pp.normalize_pearson_residuals,
    ),
    _counts(
        "`RegressOut`",
        ".h5ad",
        "--select=marked --regress-out=dose",
        [_MARKED, steps.RegressOut("dose")],
        _marked,
        partial(scanpy.pp.regress_out, keys="dose"),
    ),
    _counts(
        "`clip`",
        ".h5ad",
        "--select=marked --scale --clip=10",
        [_MARKED],
        _marked,
        partial(scanpy.pp.scale, max_value=10),
        scale=True,
        clip=10,
    ),
    _dense("Bulk recipe", "bulk", ".npy", _as_deseq)._replace(
        options=steps.recipe("bulk"), flags="--recipe=bulk", estimator=None
    ),
    _dense("`coslat`", "wide", "netCDF, 8 files", _weighted, feature_weights="coslat"),
    _dense("`drop`", "gaps", "Zarr", lambda x: x[~np.isnan(x).any(axis=1)], missing="drop"),
    _dense("`drop_features`", "gaps", "Zarr", lambda x: x[:, ~np.isnan(x).any(axis=0)], missing="drop_features"),
    _dense("`mean`", "gaps", "Zarr", SimpleImputer().fit_transform, missing="mean"),
    _dense("`impute`", "gaps", "Zarr", missing="impute")._replace(peer_name="statsmodels", peer=fill_by_em),
    _dense("Unstored entries", "ratings", "sparse .h5ad", missing="impute", unstored="missing")._replace(
        peer_name="floor", peer=_thirty_products
    ),
]
