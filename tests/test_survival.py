"""Clusters whose workers are small, die, join, or are not set up for the job; and what crosses their network."""

import os
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import anndata
import cloudpickle
import dask
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from distributed import Client, LocalCluster, get_task_stream
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

import bigpca
from bigpca import BigPCAError
from bigpca.engine import Engine, cluster
from bigpca.planning import route
from bigpca.sources import csv_files
from bigpca.steps import Log1p, Normalize, Step, TopVariable
from tests import tripwire
from tests.oracle import assert_pca, counts

SOLVERS = ["gram", "tsqr", "krylov"]


@contextmanager
def workers(number=2, **options):
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with (
        LocalCluster(n_workers=number, **{"threads_per_worker": 1, **loopback, **options}) as local,
        Client(local) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def wire(tmp_path_factory):
    return tmp_path_factory.mktemp("wire")


@pytest.fixture
def client(wire):
    (wire / "reads").unlink(missing_ok=True)
    with workers(preload=[tripwire.__file__], env={"TRIPWIRE": str(wire)}) as client:
        yield client


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("stores"), counts(4000, 300)
    zarr.create_array(folder / "dense.zarr", data=x, chunks=(100, 300))
    anndata.AnnData(sp.csr_matrix(x)).write_zarr(folder / "sparse.zarr")
    return folder, x


def test_five_times_the_workers_memory(tmp_path):
    """The chunks are links to one file, so 5 GB take little disk."""
    x = np.random.default_rng(0).normal(size=(125_000, 25)) * np.geomspace(9, 1, 25)
    array = zarr.create_array(
        path := tmp_path / "x.zarr", shape=(25_000_000, 25), chunks=x.shape, dtype="f8", compressors=None, zarr_format=2
    )
    array[: len(x)] = x
    for number in range(1, 200):
        os.link(path / "0.0", path / f"{number}.0")
    threaded = bigpca.pca(path, 3, scores=False, memory="200MB")
    assert_allclose(threaded.singular_values, 200**0.5 * np.linalg.svd(x - x.mean(axis=0), compute_uv=False)[:3])
    with workers(memory_limit="500MB") as client:
        processes = client.run(os.getpid)
        for solver in SOLVERS:
            result = bigpca.pca(path, 3, scores=False, solver=solver)
            assert_allclose(result.explained_variance, threaded.explained_variance, rtol=1e-6)
            assert_allclose(result.components, threaded.components, atol=1e-4)
        assert client.run(os.getpid) == processes


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dense", {"solver": "tsqr"}),
        ("sparse", {"solver": "gram", "steps": [Normalize(), Log1p(), TopVariable(30)]}),
        ("sparse", {"solver": "krylov"}),
    ],
    ids=["tsqr", "steps", "krylov"],
)
def test_a_worker_killed_in_each_pass_changes_nothing(name, options, client, stores, wire, tmp_path, monkeypatch):
    calm, deaths = bigpca.pca(stores[0] / f"{name}.zarr", 2, **options), []

    def fold(self, *arguments, fold=Engine.fold, **more):
        client.wait_for_workers(2)
        (wire / "die").touch()
        found = fold(self, *arguments, **more)
        deaths.append(not (wire / "die").exists())
        return found

    monkeypatch.setattr(Engine, "fold", fold)
    assert bigpca.pca(stores[0] / f"{name}.zarr", 2, out=tmp_path / "pcs.zarr", **options).load().identical(calm)
    assert len(deaths) >= 2 and all(deaths)


def test_workers_join_and_leave_in_mid_run(client, stores, wire, monkeypatch):
    monkeypatch.setattr(route, "_BYTES_A_SECOND", 1)
    monkeypatch.setattr(route, "_box_bytes", lambda store, summary: 0)
    first, results = set(client.nthreads()), []
    (wire / "hold").write_text("5")
    with get_task_stream(client) as stream:
        (fit := threading.Thread(target=lambda: results.append(bigpca.pca(stores[0] / "dense.zarr", 3)))).start()
        tripwire.wait_for(lambda: tripwire.reads(wire) >= 5)
        client.cluster.scale(3)
        client.wait_for_workers(3)
        (wire / "hold").unlink()
        client.retire_workers(sorted(first)[:1], close_workers=True)
        fit.join()
    assert_pca(results[0], stores[1])
    assert {task["worker"] for task in stream.data} - first


def test_krylov_keeps_its_blocks_on_the_workers_and_only_sums_travel(client, stores, wire, monkeypatch):
    monkeypatch.setattr(route, "_BYTES_A_SECOND", 1)  # Several tasks for each worker.
    monkeypatch.setattr(route, "_box_bytes", lambda store, summary: 0)
    path, sent = stores[0] / "dense.zarr", lambda dask_worker: dask_worker.transfer_outgoing_bytes_total
    assert "kept on the workers" in str(bigpca.plan(path, 3, solver="krylov"))
    bigpca.pca(path, 3, solver="krylov")
    assert tripwire.reads(wire) == 40
    tripwire.wait_for(lambda: not any(client.has_what().values()))
    before = sum(client.run(sent).values())
    bigpca.pca(path, 3, solver="gram", scores=False)
    # One sum goes to the other worker, and one to the client; an idle worker may take over a task or two.
    assert sum(client.run(sent).values()) - before <= 4.2 * 8 * 300**2


class BlasThreads(Step):
    def apply(self, block, fitted):
        assert {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"} == {1}
        return block


def test_blas_is_not_oversubscribed(stores):
    with workers(1, threads_per_worker=2, env={"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2"}):
        assert_pca(bigpca.pca(stores[0] / "dense.zarr", 2, steps=[BlasThreads()]), stores[1])


def test_the_graph_stays_small_with_100_000_chunks(client, tmp_path, monkeypatch):
    graphs = []

    def run(client, graph, *arguments):
        graphs.append((len(graph), len(cloudpickle.dumps(graph))))
        raise KeyboardInterrupt

    monkeypatch.setattr(cluster, "run", run)
    zarr.create_array(tmp_path / "x.zarr", shape=(10**9, 500), chunks=(10**4, 500), dtype="f4")
    with pytest.raises(KeyboardInterrupt):
        bigpca.pca(tmp_path / "x.zarr", 2, scores=False, allow_holes=True)
    assert graphs[0][0] < 30 and graphs[0][1] < 5e6


def test_progress_shows(client, stores, capsys):
    bigpca.pca(stores[0] / "dense.zarr", 2, progress=True)
    assert "Factoring" in (shown := capsys.readouterr().err) and "100%" in shown


def test_a_worker_with_a_temporary_folder_of_its_own(client, monkeypatch, tmp_path):
    def hide():
        Path.exists = lambda self, exists=Path.exists: not self.name.startswith("bigpca-") and exists(self)

    monkeypatch.setattr(csv_files, "_LARGEST_BLOCK", 2**17)
    np.savetxt(path := tmp_path / "x.csv", counts(2000, 10), delimiter=",")
    client.run(hide)
    with pytest.raises(BigPCAError, match="Set DASK_TEMPORARY_DIRECTORY"):
        bigpca.pca(path, 2, header=False)


def test_a_netcdf_file_is_left_closed(client, tmp_path):
    (data := xr.DataArray(counts(200, 10), name="x")).to_netcdf(path := tmp_path / "x.nc")
    assert_pca(bigpca.pca(path, 2), data.values)
    (data + 1).to_netcdf(path)
    assert_pca(bigpca.pca(path, 2), data.values + 1)


def test_a_worker_that_is_not_set_up(client, stores):
    path, worker = stores[0] / "dense.zarr", sorted(client.nthreads())[0]

    def unmount():
        Path.exists = lambda self, exists=Path.exists: "dense.zarr" not in str(self) and exists(self)

    def uninstall():
        sys.modules.update(dict.fromkeys(name for name in sys.modules if name.startswith("bigpca")))

    for damage, message in (
        (unmount, f"dense.zarr cannot be seen by the workers at '{worker}'"),
        (uninstall, "cannot import bigpca"),
    ):
        client.run(damage, workers=[worker])
        with pytest.raises(BigPCAError, match=message):
            bigpca.pca(path, 2)
    with dask.config.set(scheduler="threads"):
        assert_pca(bigpca.pca(path, 2), stores[1])


@pytest.mark.parametrize("name", ["dense", "sparse"])
def test_short_passes_skip_the_scheduler_and_keep_their_bits(name, stores, monkeypatch):
    graphs, run = [], cluster.run
    monkeypatch.setattr(cluster, "run", lambda *arguments: graphs.append(1) or run(*arguments))
    monkeypatch.setattr(route, "_box_bytes", lambda store, summary: 0)
    with dask.config.set({"distributed.scheduler.work-stealing": False}), workers(3, threads_per_worker=3):
        direct, direct_graphs = bigpca.pca(stores[0] / f"{name}.zarr", 2, solver="krylov"), len(graphs)
        monkeypatch.setattr(route, "_LIGHT_SUMS", 0)
        assert bigpca.pca(stores[0] / f"{name}.zarr", 2, solver="krylov").identical(direct)
    assert direct_graphs == 2 and len(graphs) >= 8
