"""The large jobs under their cap, at one and ten times the rows. Scores stream to a store."""

import os
import shutil
from functools import partial
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import zarr

from benchmarks.harness import Run, Settings, afresh, heading, measured, row
from benchmarks.jobs import JOBS, Job, ours

_TIMES = 10


def _repeat_dense(path: Path, longer: Path) -> None:
    """The chunks are links, so the page cache holds them once. The last must be whole."""
    array = zarr.open_array(path, mode="r")
    zarr.create_array(longer, shape=(_TIMES * array.shape[0], array.shape[1]), chunks=array.chunks, dtype=array.dtype)
    for number in range(_TIMES * array.nchunks):
        shutil.copytree(path / f"c/{number % array.nchunks}", longer / f"c/{number}", copy_function=os.link)


def _repeat_counts(path: Path, longer: Path) -> None:
    adata = anndata.read_zarr(path)
    obs = pd.concat([adata.obs] * _TIMES).set_axis([f"cell-{number}" for number in range(_TIMES * adata.n_obs)])
    anndata.AnnData(obs=obs, var=adata.var).write_zarr(longer)
    group = zarr.open_group(longer, use_consolidated=False)
    adata.X.indptr = adata.X.indptr.astype(np.int64)
    anndata.io.write_elem(group, "X", adata.X)
    for _ in range(_TIMES - 1):
        anndata.io.sparse_dataset(group["X"]).append(adata.X)
    zarr.consolidate_metadata(longer)


def _fit(job: Job, path: Path, little: Path, out: Path) -> Run:
    return measured(*(partial(ours, job, data, memory=job.memory, out=out, overwrite=True) for data in (path, little)))


def run(settings: Settings) -> None:
    heading("Job", "Seconds", "Ten times the rows", "Ratio", "MB added", "Ten times the rows")
    for name, job in JOBS.items():
        if not settings.wants(name):
            continue
        path, little = job.paths(settings)
        if not (longer := path.with_name("longer.zarr")).exists():
            (_repeat_dense if job.spec.form == "Zarr" else _repeat_counts)(
                path, unfinished := path.with_name("unfinished")
            )
            unfinished.rename(longer)
        out = settings.folder / "out.zarr"
        once = min(afresh(_fit, job, path, little, out)[:2] for _ in range(settings.repeats))
        seconds, megabytes, _ = afresh(_fit, job, longer, little, out)
        row(f"`{name}`: {job.spec}", once[0], seconds, seconds / once[0], f"{once[1]:.0f}", f"{megabytes:.0f}")
