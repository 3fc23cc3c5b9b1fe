"""A call that is cut short resumes, redoes little, and gives the same bits. Nothing half-written opens."""

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path

import anndata
import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr

import bigpca
from bigpca import BigPCAError
from bigpca.engine import Engine
from bigpca.result.storage import ResultWriter
from bigpca.steps import FilterCells, Log1p, Normalize, RegressOut, TopVariable
from tests import tripwire
from tests.oracle import assert_pca, counts

STEPS = {
    "steps": [FilterCells(min_genes=20), Normalize(), Log1p(), TopVariable(25), RegressOut("library_size")],
    "clip": 2,
}


@pytest.fixture
def folds(monkeypatch):
    """Counts the rounds that run, and stops the one numbered ``stop``."""

    def fold(self, *arguments, fold=Engine.fold, **more):
        if len(state["done"]) == state["stop"]:
            raise KeyboardInterrupt
        state["done"].append(None)
        return fold(self, *arguments, **more)

    state = {"done": [], "stop": None}
    monkeypatch.setattr(Engine, "fold", fold)
    return state


def interrupt(folds, after, *arguments, **options):
    folds.update(done=[], stop=after)
    with pytest.raises(KeyboardInterrupt):
        bigpca.pca(*arguments, **options)
    folds.update(done=[], stop=None)


@pytest.mark.parametrize("solver", ["gram", "tsqr", "krylov"])
@pytest.mark.parametrize("form", ["tall", "wide", "field", "dask", "csr", "wide csc", "steps"])
def test_any_pass_resumes_to_the_same_bits(solver, form, folds, tmp_path, tiny_tiles):
    x = counts(*((50, 240) if form in ("wide", "field", "wide csc") else (240, 60)))
    data = {
        "field": xr.DataArray(x.reshape(len(x), 6, -1)),
        "dask": da.from_array(x, chunks=10) + 0,
        "csr": sp.csr_array(x),
        "wide csc": sp.csc_array(x),
        "steps": anndata.AnnData(sp.csr_matrix(x)),
    }.get(form, x)
    options = {"solver": solver, "checkpoint": tmp_path / "progress", **(STEPS if form == "steps" else {})}
    whole, rounds = bigpca.pca(data, 3, **options), len(folds["done"])
    xr.testing.assert_allclose(whole.scores, bigpca.pca(data, 3, **options | {"checkpoint": None}).scores, atol=1e-6)
    for number, after in enumerate((1, rounds // 2, rounds - 1)):
        out = {"out": tmp_path / f"{number}.zarr"} if number else {}
        interrupt(folds, after, data, 3, **options, **out)
        resumed = bigpca.pca(data, 3, **options, **out)
        assert resumed.load().equals(whole) and len(folds["done"]) <= rounds - after + 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["1.zarr", "2.zarr"]


@pytest.mark.parametrize("after", [3, 25])
def test_it_resumes_on_other_resources(after, folds, tmp_path, tiny_tiles):
    x, options = counts(600, 20), {"checkpoint": tmp_path / "progress"}
    interrupt(folds, after, x, 3, **options)
    with dask.config.set(num_workers=2):
        assert_pca(bigpca.pca(x, 3, **options, memory="200MB"), x)


def test_other_data_or_options_are_refused_and_nothing_is_lost(folds, tmp_path, tiny_tiles):
    x, options = counts(240, 20), {"checkpoint": tmp_path / "progress"}
    array = zarr.create_array(path := tmp_path / "x.zarr", data=x, chunks=(10, 20))
    interrupt(folds, 3, path, 3, **options)
    for changed in ({"scale": True}, {"steps": [Log1p()]}, {"observations": range(200)}, {"transpose": True}):
        with pytest.raises(BigPCAError, match="made by other options"):
            bigpca.pca(path, 3, **options, **changed)
    array[0, 0] = 99
    with pytest.raises(BigPCAError, match="data that has changed"):
        bigpca.pca(path, 3, **options)
    for make in (
        np.asarray,
        sp.csr_array,
        lambda x: da.from_array(x, chunks=9),
        lambda x: zarr.array(x, chunks=(9, 20)),
    ):
        options["checkpoint"] = tmp_path / f"progress-{id(make)}"
        interrupt(folds, 3, make(x), 3, **options)
        with pytest.raises(BigPCAError, match="other data"):
            bigpca.pca(make(np.vstack([x[:200], x[:199:-1]])), 3, **options)
    for folder, message in ((tmp_path, "would change the input"), (Path(__file__).parent, "is not a checkpoint")):
        with pytest.raises(BigPCAError, match=message):
            bigpca.pca(path, 3, checkpoint=folder)


def test_a_square_matrix_is_told_from_its_transpose(folds, tmp_path, tiny_tiles):
    x = counts(120, 120)
    interrupt(folds, 3, matrix := sp.csr_array(x), 3, checkpoint=tmp_path / "sparse")
    with pytest.raises(BigPCAError, match="other data"):
        bigpca.pca(matrix.T, 3, checkpoint=tmp_path / "sparse")
    interrupt(folds, 1, [x, x], 3, checkpoint=tmp_path / "list")
    with pytest.raises(BigPCAError, match="other options"):
        bigpca.pca([x, x], 3, transpose=True, checkpoint=tmp_path / "list")


def test_like_files_and_like_arrays_are_told_apart(folds, tmp_path, tiny_tiles):
    x, y = counts(2400, 60), counts(2400, 60, seed=1)
    for name, values in (("x.npy", x), ("y.npy", y)):
        np.save(tmp_path / name, values)
        os.utime(tmp_path / name, (0, 0))
    y[:1500] = x[:1500]
    xr.DataArray([x, y], name="both").to_netcdf(tmp_path / "both.nc")
    pairs = (tmp_path / "x.npy", tmp_path / "y.npy"), xr.open_dataarray(tmp_path / "both.nc", cache=False)
    for number, (first, second) in enumerate(pairs):
        interrupt(folds, 3, first, 3, checkpoint=tmp_path / str(number))
        with pytest.raises(BigPCAError, match="other data"):
            bigpca.pca(second, 3, checkpoint=tmp_path / str(number))


def test_a_refused_call_does_not_block_the_corrected_one(tmp_path):
    with pytest.raises(BigPCAError, match="too many"):
        bigpca.pca(np.eye(5), 9, checkpoint=tmp_path / "progress")
    assert_pca(bigpca.pca(np.eye(5), 2, checkpoint=tmp_path / "progress"), np.eye(5))


def test_a_checkpoint_holds_no_code(folds, tmp_path, tiny_tiles):
    x, folder = counts(240, 20), tmp_path / "progress"
    interrupt(folds, 3, x, 3, checkpoint=folder)
    next(folder.glob("*.pass")).write_bytes(pickle.dumps(Path("anything")))
    with pytest.raises(BigPCAError, match="refers to pathlib"):
        bigpca.pca(x, 3, checkpoint=folder)


def command(folder, *arguments):
    script = "import sys, bigpca.cli, tests.tripwire as t; t.install(t.Path(sys.argv.pop(1))); bigpca.cli.main()"
    environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(folder / "scratch")}
    (folder / "scratch").mkdir(exist_ok=True)
    (folder / "reads").unlink(missing_ok=True)
    return subprocess.Popen(
        [sys.executable, "-c", script, folder, "fit", *arguments], cwd=Path(__file__).parents[1], env=environment
    )


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(200_000, 50)) * np.linspace(3, 1, 50) ** 3
    zarr.create_array(path := tmp_path_factory.mktemp("large") / "x.zarr", data=x, chunks=(1000, 50), compressors=None)
    return path, x


@pytest.mark.parametrize(
    ("solver", "how"), [("gram", signal.SIGKILL), ("tsqr", signal.SIGTERM), ("krylov", signal.SIGKILL)]
)
def test_a_client_killed_half_way_reads_at_most_60_percent(solver, how, large, tmp_path):
    flags = [large[0], "-k", "3", "--solver", solver, "--memory", "50MB", "--checkpoint", tmp_path / "progress"]
    flags += ["--no-scores"] * (solver == "gram")
    assert command(tmp_path, *flags, "-o", tmp_path / "whole.zarr").wait() == 0
    (tmp_path / "hold").write_text(str((total := tripwire.reads(tmp_path)) // 2))
    process = command(tmp_path, *flags, "-o", tmp_path / "pcs.zarr")
    tripwire.wait_for(lambda: tripwire.reads(tmp_path) >= total // 2)
    process.send_signal(how)
    (tmp_path / "hold").unlink()
    assert process.wait(30) != 0 and not (tmp_path / "pcs.zarr").exists()
    assert command(tmp_path, *flags, "-o", tmp_path / "pcs.zarr").wait() == 0
    assert tripwire.reads(tmp_path) <= 0.6 * total and not (tmp_path / "progress").exists()
    assert bigpca.open_result(tmp_path / "pcs.zarr").identical(bigpca.open_result(tmp_path / "whole.zarr"))


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_promptly_and_clears_its_copies(how, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=np.random.default_rng(0).random((100_000, 100)), chunks=(100_000, 1))
    (tmp_path / "hold").write_text("10")
    process = command(tmp_path, tmp_path / "x.zarr", "-k", "2", "--memory", "40MB", "-o", tmp_path / "pcs.zarr")
    tripwire.wait_for(lambda: tripwire.reads(tmp_path) >= 10)
    assert list((tmp_path / "scratch").iterdir())
    process.send_signal(how)
    (tmp_path / "hold").unlink()
    assert process.wait(30) == 128 + how and tripwire.reads(tmp_path) < 50
    assert not list((tmp_path / "scratch").iterdir()) and not list(tmp_path.glob("*pcs*"))


@pytest.mark.skipif(sys.platform != "linux", reason="limits the size of files")
def test_a_full_disk_leaves_the_earlier_result(large, tmp_path):
    earlier = bigpca.pca(np.eye(4), 2, out=tmp_path / "pcs.zarr").load()
    limit = "import resource as r, bigpca.cli, bigpca.fit; r.setrlimit(r.RLIMIT_FSIZE, (10**5,) * 2); bigpca.cli.main()"
    done = subprocess.run(
        [sys.executable, "-c", limit, "fit", large[0], "-o", tmp_path / "pcs.zarr", "--overwrite"],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "has room" in done.stderr
    assert bigpca.open_result(tmp_path / "pcs.zarr").identical(earlier) and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_runs_aimed_at_one_output_do_not_mix(overwrite, tmp_path, monkeypatch):
    first, second, out, write = counts(30, 5), counts(40, 6, seed=1), tmp_path / "pcs.zarr", ResultWriter.write

    def overtaken(self, result):
        monkeypatch.undo()
        bigpca.pca(second, 2, out=out)
        write(self, result)

    monkeypatch.setattr(ResultWriter, "write", overtaken)
    if overwrite:
        bigpca.pca(first, 2, out=out, overwrite=True)
    else:
        with pytest.raises(BigPCAError, match="already holds a result"):
            bigpca.pca(first, 2, out=out)
    assert_pca(bigpca.open_result(out), first if overwrite else second)
