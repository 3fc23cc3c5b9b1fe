"""``memory=`` holds as resident memory, measured in a fresh process on data several times the budget."""

import contextlib
import shutil
import subprocess
import sys

import anndata
import h5py
import numcodecs
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp
import xarray as xr
import zarr

import bigpca

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")

SCRIPT = """
import re, zarr, dask.array as da, numpy as np, h5py, netCDF4, xarray as xr, anndata, scipy.sparse as sp, bigpca
from bigpca.analysis import *
from bigpca.steps import *
from pathlib import Path

def resident(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

pca, project, moments = bigpca.pca, bigpca.project, bigpca.moments
pca(np.eye(3))
data = {data}
Path("/proc/self/clear_refs").write_text("5")
before = resident("VmRSS")
{call}
print(resident("VmHWM") - before)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """240 MB of values in several forms."""
    folder = tmp_path_factory.mktemp("large")
    x = np.random.default_rng(0).random((120_000, 500), np.float32)
    zarr.create_array(folder / "rows.zarr", data=x, chunks=(40_000, 500))
    zarr.create_array(folder / "wide.zarr", data=x.reshape(500, -1), chunks=(50, 120_000), compressors=None)
    zarr.create_array(folder / "small.zarr", data=x, chunks=(2000, 500), zarr_format=2, compressors=numcodecs.Blosc())
    zarr.create_array(folder / "sharded.zarr", data=x, chunks=(2000, 250), shards=(40_000, 500))
    np.save(folder / "x.npy", x)
    with h5py.File(folder / "x.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(4000, 100))
    xr.DataArray(x.reshape(500, 300, 400), name="t").to_netcdf(folder / "cube.nc", unlimited_dims=["dim_0"])
    for number, part in enumerate(np.split(x.reshape(600, 250, 400), 60)):
        packing = {"t": {"zlib": True, "complevel": 1, "chunksizes": (1, 250, 400)}}
        xr.DataArray(part.round(1), name="t").to_netcdf(folder / f"part{number}.nc", encoding=packing)
    pd.DataFrame(x[:, :300]).rename(columns=str).to_parquet(folder / "x.parquet")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("data", "call", "megabytes"),
    [
        ("'rows.zarr'", "pca(data, 10, memory=M)", 60),
        ("'part*.nc'", "bigpca.moments(data, memory=M)", 120),
        ("'x.parquet'", "pca(data, 3, memory=M, out='table.zarr')", 120),
        ("'rows.zarr'", "pca(data, 300, memory=M, out='pcs.zarr')", 100),
        ("'rows.zarr'", "pca(data, 10, memory=M, solver='tsqr')", 60),
        ("'rows.zarr'", "pca(data, 10, memory=M, transpose=True)", 80),
        ("pca(np.eye(500), 5)", "project(data, 'rows.zarr', memory=M)", 40),
        ("'wide.zarr'", "pca(data, 10, memory=M, scale=True)", 80),
        ("'wide.zarr'", "moments(data, memory=M)", 80),
        ("'small.zarr'", "pca(data, 10, memory=M)", 60),
        ("'sharded.zarr'", "pca(data, 10, memory=M)", 80),
        ("da.from_zarr('small.zarr') + 1", "pca(data, 10, memory=M)", 80),
        ("'x.npy'", "pca(data, 10, memory=M, features=range(0, 500, 2))", 50),
        ("np.load('x.npy')", "pca(data, 10, memory=M)", 40),
        ("np.load('x.npy', mmap_mode='r+')[1:]", "pca(data, 10, memory=M)", 50),
        ("np.ma.masked_greater(np.load('x.npy'), 2)", "pca(data, 10, memory=M)", 50),
        ("'x.h5'", "pca(data, 10, memory=M)", 80),
        ("'cube.nc'", "pca(data, 10, memory=M)", 160),
        ("'rows.zarr'", "bigpca.correlation(data, memory=M)", 60),
        ("'rows.zarr'", "pca(data, 10, memory=M, missing='mean', weights=np.arange(1, 120_001))", 80),
        ("pca('rows.zarr', 10)", "outliers(data, 'rows.zarr', memory=M)", 80),
        ("pca('rows.zarr', 3)", "choose_components(data, 'parallel', 'rows.zarr', permutations=1, memory=M)", 200),
        ("pca('rows.zarr', 300, out='all.zarr')", "associations(data, np.arange(120_000) % 9 > 3, memory=M)", 80),
    ],
)
def test_the_budget_holds(data, call, megabytes, folder):
    assert growth(data, call, megabytes, folder) <= megabytes * 1e6


def growth(data, call, megabytes, folder):
    script = SCRIPT.format(data=data, call=call.replace("=M", f"='{megabytes}MB'"))
    return int(subprocess.run([sys.executable, "-c", script], cwd=folder, check=True, stdout=subprocess.PIPE).stdout)


@pytest.fixture(scope="module")
def sparse_folder(tmp_path_factory):
    """Counts that take 200 MB as they are, and 2 GB dense."""
    folder, rng = tmp_path_factory.mktemp("sparse"), np.random.default_rng(0)
    rates = np.exp(rng.normal(-3.2, 1.3, 5000) + rng.normal(0, 1, (10, 5000)))
    x = sp.vstack(
        [sp.csr_matrix(rng.poisson(rates, (200, 10, 5000)).reshape(-1, 5000), dtype="f4") for _ in range(5)] * 5
    )
    anndata.AnnData(x).write_zarr(folder / "rows.zarr")
    scipy.io.mmwrite(folder / "x.mtx", x[:20_000].astype(int))
    anndata.AnnData(x.tocsc()).write_h5ad(folder / "columns.h5ad")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("data", "call", "megabytes"),
    [
        ("'rows.zarr'", "pca(data, 5, memory=M, steps=[Normalize(1e4), Log1p()], scale=True)", 110),
        ("'rows.zarr'", "pca(data, 5, memory=M, **recipe('single-cell'))", 150),
        ("'rows.zarr'", "pca(data, 5, memory=M, steps=[TopVariable(500), PearsonResiduals()])", 100),
        ("'columns.h5ad'", "pca(data, 5, memory=M, steps=[Log1p(), TopVariable(500)], solver='tsqr')", 120),
        ("'columns.h5ad'", "pca(data, 5, memory=M)", 150),
        ("'x.mtx'", "pca(data, 5, memory=M)", 120),
        ("pca('rows.zarr', 5, steps=[Log1p()])", "outliers(data, 'rows.zarr', memory=M)", 120),
        ("anndata.read_zarr('rows.zarr')", "pca([data, data], 5, memory=M, steps=[Log1p()])", 120),
        ("sp.vstack([np.ones((500, 10_000), 'f4'), sp.eye(10**6, 10_000)], 'csc')", "pca(data, 1, memory=M)", 150),
        (
            "sp.vstack([np.tri(400, 3000, 1500), *[sp.eye(3000)] * 30], 'csr')",
            "pca(data, 3, memory=M, solver='gram')",
            200,
        ),
        ("sp.csr_array(np.eye(8, dtype='f4')[np.arange(5 * 10**6) % 8])", "pca(data, 2, memory=M, scores=False)", 100),
    ],
)
def test_sparse_data_stays_within_the_budget(data, call, megabytes, sparse_folder):
    assert growth(data, call, megabytes, sparse_folder) <= megabytes * 1e6


@pytest.mark.parametrize(("name", "megabytes"), [("rows.zarr", 1000), ("wide.zarr", 150)])
def test_the_plan_foretells_the_peak(name, megabytes, folder):
    plan = bigpca.plan(folder / name, 10, memory=f"{megabytes}MB")
    measured = growth(repr(name), "pca(data, 10, memory=M)", megabytes, folder)
    assert measured <= plan.bound
    assert 0.6 < plan.peak / measured < 1.5  # The heap varies with the number of cores.


def test_the_plan_allows_for_writing_the_source_of_each_observation(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((200_000, 4), np.float32))
    with contextlib.chdir(tmp_path):
        bound = bigpca.plan(["x.npy"] * 8, 2, out="pcs.zarr", memory="200MB").bound
    assert growth("['x.npy'] * 8", "pca(data, 2, out='pcs.zarr', memory=M)", 200, tmp_path) <= bound


def test_a_parquet_footer_counts(tmp_path):
    pd.DataFrame(np.eye(100)).rename(columns=str).to_parquet(path := tmp_path / "x.parquet", row_group_size=1)
    with pytest.raises(bigpca.BigPCAError, match=r"layout of .* fewer row groups"):
        bigpca.pca(path, 2, memory="5MB")
