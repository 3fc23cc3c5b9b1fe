"""Worker processes give the answer that threads do."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import dask
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose

import bigpca
from bigpca.cli import main
from bigpca.cli.clusters import connected
from bigpca.steps import FilterCells, Log1p, Normalize, RegressOut, TopVariable
from tests.oracle import assert_pca, counts


@pytest.fixture(scope="module")
def client():
    with connected(2, None):
        yield Client.current()


@pytest.fixture(scope="module")
def x():
    return np.random.default_rng(0).normal(5, 1, (300, 20)) * np.arange(1, 21)


@pytest.fixture(scope="module")
def folder(x, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    zarr.create_array(folder / "x.zarr", data=x, chunks=(32, 8))
    shutil.make_archive(folder / "x", "zip", folder / "x.zarr")
    np.save(folder / "x.npy", x)
    pd.DataFrame(x).to_csv(folder / "x.csv")
    xr.DataArray(x, name="x").to_netcdf(folder / "x.nc")
    with h5py.File(folder / "x.h5", "w") as file:
        file["x"] = x
    return folder


@pytest.mark.parametrize("name", ["x.zarr", "x.zip", "x.npy", "x.csv", "x.nc", "x.h5", "numpy", "dask", "persisted"])
@pytest.mark.parametrize(("solver", "transpose"), [("gram", False), ("tsqr", True)])
def test_every_input(name, solver, transpose, client, folder, x, tmp_path, tiny_tiles):
    lazy = da.from_array(x, chunks=(70, 9)) + 0
    data = lazy.persist() if name == "persisted" else {"numpy": x, "dask": lazy}.get(name, folder / name)
    result = bigpca.pca(data, 3, solver=solver, transpose=transpose, out=tmp_path / "pcs.zarr")
    assert_pca(result, x.T if transpose else x)
    assert_allclose(bigpca.project(result, data), result.scores, atol=1e-9)


def test_the_workers_do_the_work_and_the_same_bits_come_back(client, folder):
    assert bigpca.plan(folder / "x.zarr").workers == 2
    with get_task_stream() as stream:
        first = bigpca.pca(folder / "x.zarr", progress=True)
    assert any("bigpca" in str(task["key"]) for task in stream.data)
    assert first.identical(bigpca.pca(folder / "x.zarr"))


def test_a_scratch_copy(client, folder, x, via_scratch):
    assert_pca(bigpca.pca(folder / "x.zarr", 3, transpose=True), x.T)
    assert not list(via_scratch.iterdir())


def test_errors_come_back(client, folder, tmp_path):
    shutil.copytree(folder / "x.zarr", tmp_path / "x.zarr")
    (tmp_path / "x.zarr/c/3/1").write_bytes(b"damaged")
    with pytest.raises(bigpca.BigPCAError, match="chunk c/3/1"):
        bigpca.pca(tmp_path / "x.zarr")


def test_the_cluster_listens_on_loopback_only(client):
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    listening = {c.laddr.ip for process in processes for c in process.net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}


@pytest.mark.parametrize("how", ["--scheduler", "--workers", "workflow"])
def test_commands(how, client, folder, x, tmp_path):
    data, out = str(folder / "x.zarr"), str(tmp_path / "pcs.zarr")
    if how == "--scheduler":
        with pytest.raises(SystemExit, match="0"):
            main(["fit", data, "-o", out, "--scheduler", client.scheduler.address])
    else:
        script = [Path(__file__).parents[1] / "workflows/local.py", data, out, "-k", "5"]
        command = script if how == "workflow" else ["-m", "bigpca", "fit", data, "-o", out]
        subprocess.run([sys.executable, *command, "--workers", "2"], check=True)
    assert_pca(bigpca.open_result(out), x)


def test_small_workers_refuse_a_job_that_would_kill_them():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=2, memory_limit="500MB", **options) as cluster, Client(cluster) as small:
        processes = small.run(os.getpid)
        with pytest.raises(bigpca.BigPCAError, match="raise their memory limit"):
            bigpca.pca(da.ones((9000, 4000)), 3, memory="4GB")
        assert small.run(os.getpid) == processes


def test_data_in_memory_stays_here_if_sending_it_would_break_the_budget(client):
    x = np.ones((100_000, 50))
    assert bigpca.plan(x, 2, memory="1GB").workers == 2
    assert bigpca.plan(x, 2, memory="60MB").workers == 0


@pytest.mark.parametrize("form", ["h5ad", "zarr", "csc", "backed", "object", "lazy", "list"])
@pytest.mark.parametrize("solver", ["gram", "tsqr", "krylov"])
def test_sparse_counts_and_steps(form, solver, client, tmp_path):
    adata = anndata.AnnData((sp.csc_matrix if form == "csc" else sp.csr_matrix)(counts(200, 60)))
    adata.obs["batch"] = pd.Categorical(np.arange(200) % 3)
    adata.write_h5ad(path := tmp_path / "x.h5ad", compression="gzip")
    adata.write_zarr(tmp_path / "x.zarr")
    data = {
        "zarr": lambda: tmp_path / "x.zarr",
        "backed": lambda: anndata.read_h5ad(path, "r"),
        "object": lambda: adata,
        "lazy": lambda: anndata.experimental.read_lazy(tmp_path / "x.zarr"),
        "list": lambda: [path, adata],
    }.get(form, lambda: path)()
    steps = [FilterCells(min_genes=20), Normalize(), Log1p(), TopVariable(25, "seurat_v3"), RegressOut("batch")]
    for name, options in (("plain", {}), ("steps", {"steps": steps, "scale": True, "clip": 3})):
        with get_task_stream(client) as stream:
            result = bigpca.pca(data, 3, solver=solver, out=tmp_path / f"{name}.zarr", **options)
        assert stream.data
        with dask.config.set(scheduler="threads"):
            assert_allclose(result.scores, bigpca.pca(data, 3, solver=solver, **options).scores, atol=1e-7)
    scores = bigpca.project(result, path).sel(observation=result.observation.values[:9])
    assert_allclose(scores, result.scores[:9], atol=1e-9)
