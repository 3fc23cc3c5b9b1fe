"""The benchmark matrices, and the forms in which they are stored."""

from pathlib import Path
from typing import NamedTuple

import h5py
import numcodecs
import numpy as np
import xarray as xr
import zarr


class Job(NamedTuple):
    rows: int
    columns: int
    components: int | None
    stiff: bool = False  # float64 with condition number 1e10, all components, no scores.


JOBS = {
    "tall": Job(200_000, 2_000, 50),
    "narrow": Job(5_000_000, 100, 10),
    "wide": Job(1_000, 200_000, 50),
    "stiff": Job(1_000_000, 200, None, stiff=True),
    "medium": Job(300_000, 400, 20),
    "small": Job(5_000, 200, 10),
}


def matrix(job: Job) -> np.ndarray:
    """Sixty factors of slowly falling strength over unit noise, around positive means, as in log expression."""
    rng = np.random.default_rng(1)
    if job.stiff:
        turn, _ = np.linalg.qr(rng.normal(size=(job.columns, job.columns)))
        return rng.normal(size=job[:2]) * np.geomspace(1, 1e-10, job.columns) @ turn
    patterns = (rng.normal(size=(60, job.columns)) * np.arange(1, 61)[:, None] ** -0.75).astype(np.float32)
    values = rng.standard_normal(job[:2], np.float32)
    values += rng.standard_normal((job.rows, 60), np.float32) @ patterns
    values += rng.uniform(3, 10, job.columns).astype(np.float32)
    return values


def exact_variances(values: np.ndarray, job: Job) -> np.ndarray:
    centred = values - values.mean(axis=0, dtype=np.float64)
    triangle = np.linalg.qr(centred if job.rows >= job.columns else centred.T, mode="r")
    return np.linalg.svdvals(triangle)[: job.components] ** 2 / (job.rows - 1)


def store(values: np.ndarray, form: str, path: Path) -> None:
    rows, columns = values.shape
    band = max(1, 20_000_000 // columns)
    layouts = {
        "zstd.zarr": {"chunks": (band, columns)},
        "blosc-v2.zarr": {"chunks": (band // 10, columns), "zarr_format": 2, "compressors": numcodecs.Blosc()},
        "100kB-chunks.zarr": {"chunks": (max(1, 25_000 // columns), columns)},
        "column-chunks.zarr": {"chunks": (rows, max(1, columns // 20))},
        "sharded.zarr": {"chunks": (band // 50, columns), "shards": (band // 50 * 50, columns)},
    }
    if form in layouts:
        zarr.create_array(path, data=values, **layouts[form])
    elif form == "x.npy":
        np.save(path, values)
    elif form == "x.nc":
        xr.DataArray(values, name="x").to_netcdf(path)
    else:
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=values, compression="gzip", compression_opts=1, chunks=(band // 50, columns))
