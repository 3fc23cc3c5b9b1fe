"""Time one way of doing one job, in this process: contender.py NAME JOB PATH. Prints JSON. Linux only."""

import json
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import xarray as xr
import zarr
from data import JOBS, Job

import bigpca
from bigpca.cli.clusters import connected

ADDRESS_SPACE = 18 * 2**30


def load(path: Path) -> np.ndarray:
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["x"][:]
    readers = {".npy": np.load, ".nc": lambda p: xr.load_dataarray(p).values, ".zarr": lambda p: zarr.load(p)}
    return readers[path.suffix](path)


def ours(data: object, job: Job, memory: str | None = None) -> np.ndarray:
    return bigpca.pca(data, job.components, scores=not job.stiff, memory=memory).load().explained_variance.values


def command(path: Path, job: Job) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "-k",
            str(job.components or "all"),
            "--no-scores" if job.stiff else "--scores",
            "-o",
            f"{folder}/pcs.zarr",
        ]
        subprocess.run([sys.executable, "-m", "bigpca", "fit", path, *flags], check=True, stdout=subprocess.DEVNULL)
        return bigpca.open_result(f"{folder}/pcs.zarr").explained_variance.values


def scikit_learn(values: np.ndarray, job: Job) -> np.ndarray:
    """With its fastest solver for the shape, unless that gets the small variances wholly wrong."""
    from sklearn.decomposition import PCA

    solver = "full" if job.stiff else "covariance_eigh" if job.rows > job.columns else "randomized"
    model = PCA(job.components, svd_solver=solver, copy=False, random_state=0)
    model.fit(values) if job.stiff else model.fit_transform(values)
    return model.explained_variance_


def dask_ml(path: Path, job: Job) -> np.ndarray:
    from dask_ml.decomposition import PCA

    model = PCA(job.components, svd_solver="full").fit(values := da.from_zarr(path))
    if not job.stiff:
        model.transform(values).compute()
    return model.explained_variance_


CONTENDERS: dict[str, Callable[..., np.ndarray]] = {
    "bigpca": ours,
    "bigpca, 600 MB": lambda path, job: ours(path, job, "600MB"),
    "bigpca, Dask array": lambda path, job: ours(da.from_zarr(path), job),
    "bigpca, 2 workers": ours,
    "bigpca, whole command": command,
    "bigpca, in memory": ours,
    "scikit-learn": lambda path, job: scikit_learn(load(path), job),
    "scikit-learn, in memory": scikit_learn,
    "dask-ml": dask_ml,
}


def resident(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def main(name: str, job_name: str, path: str) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    warnings.simplefilter("ignore")
    run, job = CONTENDERS[name], JOBS[job_name]
    prepare = load if name.endswith("in memory") else Path
    with ExitStack() as stack:
        stack.enter_context(connected(2 if name.endswith("workers") else None, None))
        warm = Path(stack.enter_context(tempfile.TemporaryDirectory()), "warm.zarr")
        zarr.create_array(warm, data=np.random.default_rng(0).random((2000, 100)), chunks=(200, 100))
        run(prepare(warm), Job(2000, 100, 5))  # Imports count for nobody.
        data = prepare(Path(path))
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, start = resident("VmRSS"), time.perf_counter()
        variances = run(data, job)
        seconds, growth = time.perf_counter() - start, resident("VmHWM") - before
    print(json.dumps({"seconds": seconds, "bytes": growth, "variances": variances.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
