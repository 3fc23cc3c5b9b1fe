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

import anndata
import dask.array as da
import h5py
import numpy as np
import xarray as xr
import zarr
from data import JOBS, Job, cells, scanpy_variances
from distributed import Client, LocalCluster

import bigpca
from bigpca.steps import Log1p, Normalize, TopVariable

ADDRESS_SPACE = 18 * 2**30


def load(path: Path) -> np.ndarray | anndata.AnnData:
    if path.suffix == ".h5ad" or (path / "obs").exists():
        return anndata.read_h5ad(path) if path.is_file() else anndata.read_zarr(path)
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["x"][:]
    readers = {".npy": np.load, ".nc": lambda p: xr.load_dataarray(p).values, ".zarr": lambda p: zarr.load(p)}
    return readers[path.suffix](path)


def ours(data: object, job: Job, memory: str | None = None) -> np.ndarray:
    steps = [Normalize(1e4), Log1p(), TopVariable(2000, flavor="seurat")] if job.recipe else []
    result = bigpca.pca(data, job.components, steps=steps, scale=job.recipe, scores=not job.stiff, memory=memory)
    return result.load().explained_variance.values


def command(path: Path, job: Job) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        flags = [
            "-k",
            str(job.components or "all"),
            "--no-scores" if job.stiff else "--scores",
            *(["--normalize=1e4", "--log1p", "--top=2000", "--flavor=seurat", "--scale"] if job.recipe else []),
            "-o",
            f"{folder}/pcs.zarr",
        ]
        subprocess.run([sys.executable, "-m", "bigpca", "fit", path, *flags], check=True, stdout=subprocess.DEVNULL)
        return bigpca.open_result(f"{folder}/pcs.zarr").explained_variance.values


def scikit_learn(values: np.ndarray, job: Job) -> np.ndarray:
    """With its fastest solver for the shape, unless that gets the small variances wholly wrong."""
    from sklearn.decomposition import PCA

    solver = "full" if job.stiff else "covariance_eigh" if job.rows > 10 * job.columns else "randomized"
    model = PCA(job.components, svd_solver=solver, copy=False, random_state=0)
    model.fit(values) if job.stiff else model.fit_transform(values)
    return model.explained_variance_


def dask_ml(path: Path, job: Job) -> np.ndarray:
    from dask_ml.decomposition import PCA

    model = PCA(job.components, svd_solver="full").fit(values := da.from_zarr(path))
    if not job.stiff:
        model.transform(values).compute()
    return model.explained_variance_


def scanpy_on_dask(path: Path, job: Job) -> np.ndarray:
    if not job.counts:
        return scanpy_variances(anndata.AnnData(da.from_zarr(path)), job, svd_solver="covariance_eigh")
    group = zarr.open_group(path, mode="r")
    x = anndata.experimental.read_elem_lazy(group["X"], chunks=(20_000, -1))
    adata = anndata.AnnData(x, anndata.io.read_elem(group["obs"]), anndata.io.read_elem(group["var"]))
    return scanpy_variances(adata, job, svd_solver="covariance_eigh")


CONTENDERS: dict[str, Callable[..., np.ndarray]] = {
    "bigpca": ours,
    "bigpca, 600 MB": lambda path, job: ours(path, job, "600MB"),
    "bigpca, Dask array": lambda path, job: ours(da.from_zarr(path), job),
    "bigpca, 1 worker": ours,
    "bigpca, 2 workers": ours,
    "bigpca, whole command": command,
    "bigpca, in memory": ours,
    "scikit-learn": lambda path, job: scikit_learn(load(path), job),
    "scikit-learn, in memory": scikit_learn,
    "dask-ml": dask_ml,
    "scanpy": lambda path, job: scanpy_variances(load(path), job),
    "scanpy, in memory": scanpy_variances,
    "scanpy, Dask": scanpy_on_dask,
    "scanpy, 2 workers": scanpy_on_dask,
    "dask-ml, 2 workers": dask_ml,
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
        if workers := {"1 worker": 1, "2 workers": 2}.get(name.rpartition(", ")[2], 0):
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            cluster = stack.enter_context(
                LocalCluster(n_workers=workers, threads_per_worker=1, memory_limit="8GB", **loopback)
            )
            stack.enter_context(Client(cluster))
        warm = Path(stack.enter_context(tempfile.TemporaryDirectory()), "warm.zarr")
        if job.counts:
            cells(small := job._replace(rows=2500, columns=2500)).write_zarr(warm)
        else:
            small = Job(2000, 100, 5)
            zarr.create_array(warm, data=np.random.default_rng(0).random((2000, 100)), chunks=(200, 100))
        run(prepare(warm), small)  # Imports count for nobody.
        data = prepare(Path(path))
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, start = resident("VmRSS"), time.perf_counter()
        variances = run(data, job)
        seconds, growth = time.perf_counter() - start, resident("VmHWM") - before
    print(json.dumps({"seconds": seconds, "bytes": growth, "variances": variances.tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
