"""Large jobs, each contender in a fresh process: from a store in the page cache to components and scores in memory."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import anndata
import numpy as np
from distributed import Client

import bigpca
from benchmarks import peers
from benchmarks.data import Spec
from benchmarks.forms import FORMS, stored
from benchmarks.harness import Run, Settings, afresh, best, cluster, heading, measured, row
from bigpca.steps import Log1p, Normalize, TopVariable


class Job(NamedTuple):
    spec: Spec
    count: int | None  # With all components, there are no scores.
    peers: tuple[str, ...]
    recipe: bool = False  # Normalised, logged, cut to the 2,000 most variable genes, and scaled.
    memory: str = "600MB"

    def paths(self, settings: Settings) -> list[Path]:
        """Of the data, and of a little data to warm up on."""
        little = self.spec._replace(rows=min(self.spec.rows, 3000), columns=min(self.spec.columns, 3000))
        return [stored(spec._replace(seed=settings.seed), spec.form, settings.folder) for spec in (self.spec, little)]

    def options(self) -> dict[str, object]:
        steps = [Normalize(1e4), Log1p(), TopVariable(2000, flavor="seurat")] if self.recipe else []
        return {"steps": steps, "scale": self.recipe, "scores": self.count is not None}


_SCANPY = ("scanpy", "scanpy with Dask")
JOBS = {
    "tall": Job(Spec("dense", 200_000, 2_000), 50, ("scikit-learn", "scanpy with Dask")),
    "narrow": Job(Spec("dense", 5_000_000, 100), 10, ("scikit-learn", "scanpy with Dask")),
    "wide": Job(Spec("dense", 1_000, 200_000), 50, ("scikit-learn",)),
    "stiff": Job(Spec("stiff", 1_000_000, 200), None, ("scikit-learn", "dask-ml")),
    "cells": Job(Spec("counts", 400_000, 2_500), 50, _SCANPY),
    "recipe": Job(Spec("counts", 120_000, 18_000), 50, _SCANPY, recipe=True),
    "genes": Job(Spec("counts", 120_000, 18_000), 50, ("scanpy",)),
}


def ours(job: Job, path: Path, **more: object) -> np.ndarray:
    return bigpca.pca(path, job.count, **job.options(), **more).explained_variance.values


def _capped(job: Job, path: Path) -> np.ndarray:
    result = bigpca.pca(path, job.count, **job.options(), memory=job.memory)
    return result.load().explained_variance.values


def _reference(job: Job, path: Path) -> np.ndarray:
    """In float64: a QR and an SVD or, for counts, scanpy."""
    values = FORMS[job.spec.form].load(path)
    if isinstance(values, anndata.AnnData):
        return peers.scanpy_pca(anndata.AnnData(values.X.astype("f8")), job.count, *_steps(job), dtype="float64")
    centred = values - values.mean(axis=0, dtype=np.float64)
    triangle = np.linalg.qr(centred if len(values) >= values.shape[1] else centred.T, mode="r")
    return np.linalg.svdvals(triangle)[: job.count] ** 2 / (len(values) - 1)


def _steps(job: Job) -> list[peers.Prepare]:
    return [peers.recipe] * job.recipe


_CONTENDERS: dict[str, Callable[[Job, Path], np.ndarray]] = {
    "bigpca": ours,
    "bigpca, capped": _capped,
    "scikit-learn": lambda job, path: peers.scikit_learn(
        FORMS["Zarr"].load(path), job.count, None if job.count else "full"
    ),
    "dask-ml": lambda job, path: peers.dask_ml(path, job.count),
    "scanpy": lambda job, path: peers.scanpy_pca(anndata.read_zarr(path), job.count, *_steps(job)),
    "scanpy with Dask": lambda job, path: peers.scanpy_on_dask(path, job.count, *_steps(job)),
}


def contend(name: str, job: Job, path: Path, little: Path, workers: int = 0) -> Run:
    with ExitStack() as stack:
        if workers:
            stack.enter_context(Client(stack.enter_context(cluster(workers))))
        return measured(*(partial(_CONTENDERS[name], job, place) for place in (path, little)))


def run(settings: Settings) -> None:
    heading("Job", "Contender", "Seconds", "MB added", "Error")
    for name, job in JOBS.items():
        if not settings.wants(name):
            continue
        (path, little), names = job.paths(settings), ["bigpca", "bigpca, capped", *job.peers]
        if not (answer := path.with_name(f"{name}.npy")).exists():
            np.save(answer, afresh(_reference, job, path))
        # Taking turns spreads the machine's moods over all.
        turns = [[afresh(contend, who, job, path, little) for who in names] for _ in range(settings.repeats)]
        for who, runs in zip(names, zip(*turns, strict=True), strict=True):
            seconds, megabytes, variances = min(runs, key=lambda run: run.seconds)
            error = np.abs(variances / np.load(answer) - 1).max()
            row(f"`{name}`: {job.spec}" if who == names[0] else "", who, seconds, f"{megabytes:,.0f}", f"{error:.0e}")
        row("", "floor: one read", best(partial(peers.decode, path), 2), None, None)
        if job.spec.form == "Zarr":
            multiply = partial(peers.multiply, job.spec[1:3], job.count or 0, "f4" if job.count else "f8")
            row("", "floor: BLAS", best(multiply, 2), None, None)
