"""Time the estimator, imputation, a large CSV and genotypes beside their peers: everyday.py [JOB...]. Linux only."""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import bed_reader
import numpy as np
import pandas as pd
import pyarrow as pa
from contender import ADDRESS_SPACE, resident
from pyarrow import csv
from sklearn import decomposition
from statsmodels.multivariate import pca as statsmodels

import bigpca

Contenders = dict[str, Callable[[Any], object]]


def signal(rows: int, columns: int, rank: int, dtype: str = "f8") -> np.ndarray:
    rng = np.random.default_rng(3)
    causes = rng.normal(size=(rows, rank)) * np.geomspace(1, 0.1, rank)
    return (causes @ rng.normal(size=(rank, columns)) + rng.normal(5, 0.3, (rows, columns))).astype(dtype)


def as_array(folder: Path, rows: int, columns: int, dtype: str = "f8", gaps: float = 0) -> Path:
    values = signal(rows, columns, 10 if gaps else 40, dtype)
    values[np.random.default_rng(4).random(values.shape, np.float32) < gaps] = np.nan
    np.save(path := folder / "x.npy", values)
    return path


def as_csv(folder: Path, rows: int, columns: int) -> Path:
    values = signal(rows, columns, 40).round(7)
    table = {"id": [f"s{row}" for row in range(rows)], **{f"g{j}": values[:, j] for j in range(columns)}}
    csv.write_csv(pa.table(table), path := folder / "x.csv", csv.WriteOptions(quoting_style="none"))
    return path


def as_bed(folder: Path, rows: int, columns: int) -> Path:
    """Five populations, and one call in a hundred missing."""
    rng, calls = np.random.default_rng(5), np.empty((rows, columns), np.int8)
    shares = np.clip(rng.uniform(0.1, 0.9, columns) + rng.normal(0, 0.05, (5, columns)), 0.02, 0.98)
    for row in range(rows):
        first, second, lost = rng.random((3, columns), np.float32)
        calls[row] = np.where(lost < 0.01, -127, (first < shares[row % 5]) * 1 + (second < shares[row % 5]))
    bed_reader.to_bed(path := folder / "x.bed", calls, {"chromosome": ["1"] * columns})
    return path


def plink(path: Path) -> None:
    flags = ["--bfile", path.with_suffix(""), "--bad-freqs", "--memory", "4000", "--out", path.with_name("out")]
    subprocess.run(["plink2", *flags, "--pca", "10", "meanimpute"], check=True, stdout=subprocess.DEVNULL)


ESTIMATORS: Contenders = {
    "bigpca.PCA": lambda values: bigpca.PCA(10).fit_transform(values),
    "scikit-learn": lambda values: decomposition.PCA(10).fit_transform(values),
}
IMPUTERS: Contenders = {
    "bigpca": lambda values: bigpca.pca(values, 10, missing="impute"),
    "statsmodels": lambda values: statsmodels.PCA(values, 10, standardize=False, missing="fill-em", method="eig"),
}
READERS: Contenders = {
    "bigpca, 600 MB": lambda path: bigpca.pca(path, 10, memory="600MB").load(),
    "pandas and scikit-learn": lambda path: decomposition.PCA(10).fit_transform(pd.read_csv(path, index_col=0)),
}
GENETICISTS: Contenders = {
    "bigpca": lambda path: bigpca.pca(path, 10, scale="binomial", missing="mean").load(),
    "plink2": plink,
}
JOBS: dict[str, tuple[Callable[..., Path], int, int, Contenders]] = {
    "small": (as_array, 5_000, 200, ESTIMATORS),
    "medium": (as_array, 50_000, 500, ESTIMATORS),
    "narrow": (partial(as_array, dtype="f4"), 1_000_000, 50, ESTIMATORS),
    "square": (partial(as_array, dtype="f4"), 8_000, 4_000, ESTIMATORS),
    "wide": (as_array, 500, 40_000, ESTIMATORS),
    "gaps": (partial(as_array, gaps=0.1), 100_000, 500, IMPUTERS),
    "csv": (as_csv, 500_000, 200, READERS),
    "genotypes": (as_bed, 2_000, 200_000, GENETICISTS),
}


def measure(job: str, name: str, warm: Path, path: Path) -> str:
    """The best of five runs, or of as many as start within five seconds."""
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    run, prepare = JOBS[job][3][name], np.load if path.suffix == ".npy" else Path
    run(prepare(warm))
    data, times = prepare(path), list[float]()
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    while len(times) < 5 and sum(times) < 5:
        start = time.perf_counter()
        run(data)
        times.append(time.perf_counter() - start)
    child = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * name.startswith("plink")
    return f"{min(times):.3g} | {(child or resident('VmHWM') - before) / 1e6:,.0f}"


def main() -> None:
    print("| Job | Contender | Seconds | MB added |\n|---|---|---|---|")
    for job in sys.argv[1:] or JOBS:
        make, rows, columns, contenders = JOBS[job]
        with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory(prefix="bigpca-bench-") as large:
            paths = make(Path(small), 300, 100), make(Path(large), rows, columns)
            for name in contenders:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    figures = process.submit(measure, job, name, *paths).result()
                print(f"| `{job}`: {rows:,} x {columns:,} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
