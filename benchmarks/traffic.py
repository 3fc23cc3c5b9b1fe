"""Measure the bytes that workers send, beside the cost model of docs/clusters.md."""

import pickle

from distributed import Client, Worker

import bigpca
from benchmarks.data import Spec
from benchmarks.forms import stored
from benchmarks.harness import Settings, cluster, heading, row
from bigpca.engine import Engine, shortcut

SPEC, COUNT, WORKERS = Spec("counts", 40_000, 1_500), 20, 4


def sent(dask_worker: Worker) -> int:
    return dask_worker.transfer_outgoing_bytes_total


def run(settings: Settings) -> None:
    labels, fold = [], Engine.fold
    Engine.fold = lambda self, *arguments: labels.append(arguments[-1]) or fold(self, *arguments)
    answered, ask = [], shortcut.ask_workers

    def counting(*arguments: object, **named: object) -> dict:
        """Dask's own counter does not see the answers of short passes."""
        answered.append(len(pickle.dumps(answers := ask(*arguments, **named))))
        return answers

    shortcut.ask_workers = counting
    path = stored(SPEC._replace(seed=settings.seed), "AnnData Zarr", settings.folder)
    with cluster(WORKERS, threads=2) as workers, Client(workers) as client:
        heading("Solver", "Model, MB", "Measured, MB")
        for solver in filter(settings.wants, ("gram", "tsqr", "krylov")):
            labels.clear()
            before = sum(client.run(sent).values()) + sum(answered)
            bigpca.pca(path, COUNT, solver=solver, scores=False)
            passes = sum(str(label).startswith("Pass") for label in labels)
            iteration = bigpca.plan(path, COUNT, solver=solver).iteration
            model = 8 * WORKERS * SPEC.columns * (iteration.block * passes if iteration else SPEC.columns)
            row(f"`{solver}`", model / 1e6, (sum(client.run(sent).values()) + sum(answered) - before) / 1e6)
