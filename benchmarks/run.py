"""Time bigpca beside its peers, from a store on disk to scores, and print Markdown tables."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from data import JOBS, exact_variances, matrix, store

FORMS = ["blosc-v2.zarr", "100kB-chunks.zarr", "column-chunks.zarr", "sharded.zarr", "x.npy", "x.nc", "gzip.h5"]
MAIN = ["bigpca", "bigpca, 600 MB", "scikit-learn"]
INTERFACES = ["bigpca, Dask array", "bigpca, 2 workers", "bigpca, whole command"]
IN_MEMORY = ["bigpca, in memory", "scikit-learn, in memory"]
CLUSTER = ["bigpca, 1 worker", "bigpca, 2 workers", "scanpy, 2 workers"]
COUNTS = {
    "cells": [("counts.zarr", name) for name in ("bigpca", "bigpca, 600 MB", "scanpy", "scanpy, Dask", *CLUSTER)],
    "genes": [("counts.zarr", name) for name in ("bigpca", "bigpca, 600 MB", "bigpca, 2 workers", "scanpy")],
    "recipe": [
        *(("counts.zarr", name) for name in ("bigpca", "bigpca, 600 MB", "scanpy", "scanpy, Dask", *INTERFACES[1:])),
        *(("counts.zarr", name) for name in ("bigpca, in memory", "scanpy, in memory")),
        *((form, name) for form in ("gzip.h5ad", "plain.h5ad", "csc.h5ad") for name in ("bigpca", "scanpy")),
        ("gzip.h5ad", "bigpca, 600 MB"),
    ],
    "few-cells": [("gzip.h5ad", "bigpca"), ("gzip.h5ad", "scanpy")],
}


def entries(job: str) -> list[tuple[str, str]]:
    """The (form, contender) pairs to time."""
    special = {
        "medium": MAIN + INTERFACES + IN_MEMORY,
        "tall": [*MAIN, *CLUSTER, "dask-ml, 2 workers"],
        "small": IN_MEMORY,
        "square": IN_MEMORY,
        "stiff": [*MAIN, "dask-ml"],
    }
    forms = [(form, name) for form in FORMS for name in ("bigpca", "scikit-learn")] if job == "medium" else []
    return COUNTS.get(job) or [("zstd.zarr", name) for name in special.get(job, MAIN)] + forms


def measure(job: str, folder: Path, repeats: int) -> None:
    values = matrix(JOBS[job])
    exact = exact_variances(values, JOBS[job])
    for form in dict(entries(job)):
        store(values, form, folder / form)
    del values
    runs: dict[tuple[str, str], list[dict]] = {entry: [] for entry in entries(job)}
    for _ in range(repeats):  # Taking turns spreads the machine's moods over all.
        for (form, name), results in runs.items():
            command = [sys.executable, Path(__file__).with_name("contender.py"), name, job, folder / form]
            results.append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    print(f"\n{job}: {JOBS[job].rows:,} x {JOBS[job].columns:,}\n")
    print("| Stored as | Contender | Seconds | MB added | Worst error |\n|---|---|---|---|---|")
    for (form, name), results in runs.items():
        best = min(results, key=lambda result: result["seconds"])
        error = np.abs(best["variances"] / exact - 1).max()
        print(f"| {form} | {name} | {best['seconds']:.3g} | {best['bytes'] / 1e6:.0f} | {error:.0e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    for job in args.jobs or JOBS:
        with tempfile.TemporaryDirectory(prefix="bigpca-bench-") as folder:
            measure(job, Path(folder), args.repeats)


if __name__ == "__main__":
    main()
