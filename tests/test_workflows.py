"""The scripts in ``workflows/``, against a real scheduler and a real single-node Slurm, and ``convert``."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from distributed import Client

import bigpca
from bigpca import conversion
from bigpca.cli import main
from bigpca.cli.clusters import connected
from tests import tripwire
from tests.oracle import assert_pca, counts

WORKFLOWS = Path(__file__).parents[1] / "workflows"
X = counts(4000, 30)


@pytest.fixture
def store(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(50, 30))
    return tmp_path / "x.zarr"


def test_an_existing_scheduler(store, tmp_path):
    with connected(1, None):
        Client.current().write_scheduler_file(file := str(tmp_path / "scheduler.json"))
        for number, place in enumerate((file, Client.current().scheduler.address)):
            subprocess.run(
                [sys.executable, WORKFLOWS / "scheduler.py", place, store, tmp_path / f"{number}.zarr"], check=True
            )
        with pytest.raises(SystemExit, match="0"):
            main(["fit", str(store), "-o", str(tmp_path / "2.zarr"), "--scheduler", file])
    for number in range(3):
        assert_pca(bigpca.open_result(tmp_path / f"{number}.zarr"), X)


@pytest.mark.parametrize("form", ["table", "wide", "field", "csc", "list"])
def test_convert_keeps_values_and_labels(form, tmp_path, monkeypatch, tiny_tiles):
    monkeypatch.setattr(conversion, "_CHUNK", 500)
    monkeypatch.setattr(conversion, "_BAND", 500)
    table = pd.DataFrame(X[:100]).add_prefix("g").add_prefix("c", axis=0)
    cells = anndata.AnnData(
        sp.csc_matrix(X[:100]), pd.DataFrame({"kind": pd.Categorical(["b", None] * 50)}, table.index)
    )
    field = xr.DataArray(
        X[:100].reshape(100, 5, 6), {"time": pd.date_range("2020", periods=100)}, ("time", "lat", "lon")
    )
    data, options = {
        "table": (table, {"metadata": pd.DataFrame({"cell type": "T"}, table.index)}),
        "wide": (table, {"transpose": True}),
        "field": (field.transpose("lat", "time", "lon"), {"observation_dim": "time", "features": field[0] > 0}),
        "csc": (cells, {}),
        "list": ([cells[:60].copy(), cells[60:].copy()], {"observations": list(table.index[5:])}),
    }[form]
    bigpca.convert(data, out := tmp_path / "x.zarr", **options)
    converted, direct = bigpca.pca(out, 3), bigpca.pca(data, 3, **options)
    direct = direct.rename({"cell type": "cell_type"} if form == "table" else {})
    xr.testing.assert_allclose(converted.drop_vars("relative_error"), direct.drop_vars("relative_error"), atol=1e-9)
    if form == "csc":
        assert (anndata.read_zarr(out).X != cells.X).nnz == 0
    with pytest.raises(bigpca.BigPCAError, match="exists already"):
        bigpca.convert(data, out, **options)


def test_the_conversion_workflow_spares_a_temporary_copy(tmp_path):
    x = np.random.default_rng(0).random((150_000, 100))
    zarr.create_array(tmp_path / "columns.zarr", data=x, chunks=(150_000, 2), compressors=None)
    subprocess.run(
        [sys.executable, WORKFLOWS / "convert.py", tmp_path / "columns.zarr", tmp_path / "rows.zarr"], check=True
    )
    assert [
        "temporary" in str(bigpca.plan(tmp_path / name, 2, memory="60MB")) for name in ("columns.zarr", "rows.zarr")
    ] == [True, False]
    assert_pca(bigpca.pca(tmp_path / "rows.zarr", 2), x)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def slurm():
    """Runs a Slurm command against a cluster of one node on loopback."""
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged"))) or os.geteuid():
        pytest.skip("needs root, and the packages slurmctld, slurmd, slurm-client and munge")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.chmod(0o755)
        settings = f"""
            ClusterName=test SlurmctldHost=localhost(127.0.0.1) SlurmctldPort={free_port()} SlurmdPort={free_port()}
            CommunicationParameters=NoCtldInAddrAny,NoInAddrAny SlurmUser=root
            AuthInfo=socket={folder}/munge,cred_expire=5
            StateSaveLocation={folder}/state SlurmdSpoolDir={folder}/spool SlurmctldPidFile={folder}/1.pid
            SlurmdPidFile={folder}/2.pid ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none
            MailProg=/bin/true SelectType=select/cons_tres SelectTypeParameters=CR_Core_Memory
            SlurmdParameters=config_overrides SchedulerParameters=sched_interval=1,batch_sched_delay=0
        """.split()
        nodes = [
            "NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=8000",
            "PartitionName=all Nodes=ALL Default=YES",
        ]
        (folder / "slurm.conf").write_text("\n".join([*settings, *nodes, ""]))
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}

        def run(*command, **more):
            done = subprocess.run(command, env=environment | more, capture_output=True, text=True, timeout=30)
            return done.stdout.strip()

        def start(*command):
            daemon = subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL)
            stack.callback(daemon.wait)
            stack.callback(daemon.terminate)

        run("mungekey", "-c", "-k", folder / "key")
        start(
            "munged",
            "-F",
            *(
                f"--{flag}={folder}/{name}"
                for flag, name in (
                    ("key-file", "key"),
                    ("socket", "munge"),
                    ("pid-file", "0.pid"),
                    ("seed-file", "seed"),
                )
            ),
        )
        tripwire.wait_for((folder / "munge").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        tripwire.wait_for(lambda: run("sinfo", "-h", "-o", "%t") == "idle")
        yield run
        run("scancel", "--partition=all")
        tripwire.wait_for(lambda: not run("squeue", "-h"))


def test_slurm_uses_tls_and_resumes_when_requeued(slurm, store, tmp_path):
    (tmp_path / "hold").write_text("100")
    job = slurm(
        *("sbatch", "--parsable", "--chdir", tmp_path, WORKFLOWS / "slurm.sbatch", WORKFLOWS / "slurm.py"),
        *(store, "pcs.zarr", "-k", "3", "--memory", "1GB", "--interface", "lo"),
        TRIPWIRE=str(tmp_path),
        DASK_DISTRIBUTED__WORKER__PRELOAD=repr([tripwire.__file__]),
    )
    tripwire.wait_for(lambda: tripwire.reads(tmp_path) >= 100)
    assert re.search("2 workers have joined tls://127.0.0.1", (tmp_path / f"slurm-{job}.out").read_text())
    ours = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TRIPWIRE") == str(tmp_path)]
    assert {c.laddr.ip for p in ours for c in p.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}

    slurm("scancel", "--batch", "--signal=USR1", job)  # As Slurm does near the time limit.
    tripwire.wait_for(lambda: slurm("squeue", "-h", "-o", "%i %t") == f"{job} PD")
    (tmp_path / "hold").unlink()
    (tmp_path / "reads").unlink()
    tripwire.wait_for(lambda: not slurm("squeue", "-h"), 200)
    assert_pca(bigpca.open_result(tmp_path / "pcs.zarr"), X)
    assert tripwire.reads(tmp_path) < 80 and not [*tmp_path.glob(".*"), *tmp_path.glob("*.checkpoint")]
