"""Measure the bytes that workers send, beside the cost model of docs/clusters.md."""

import pickle
import tempfile
from pathlib import Path

from data import Job, cells
from distributed import Client, LocalCluster, Worker

import bigpca
from bigpca.engine import Engine, shortcut

JOB, WORKERS = Job(40_000, 1_500, 20, counts=True), 4


def sent(dask_worker: Worker) -> int:
    return dask_worker.transfer_outgoing_bytes_total


def main() -> None:
    labels, fold = [], Engine.fold
    Engine.fold = lambda self, *arguments: labels.append(arguments[-1]) or fold(self, *arguments)
    answered, ask = [], shortcut.ask_workers

    def counting(*arguments: object, **named: object) -> dict:
        """Dask's own counter does not see the answers of short passes."""
        answered.append(len(pickle.dumps(answers := ask(*arguments, **named))))
        return answers

    shortcut.ask_workers = counting
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=WORKERS, threads_per_worker=2, memory_limit="4GB", **loopback)
    with tempfile.TemporaryDirectory() as folder, cluster, Client(cluster) as client:
        cells(JOB).write_zarr(path := Path(folder, "counts.zarr"))
        print("| Solver | Model, MB | Measured, MB |\n|---|---|---|")
        for solver in ("gram", "tsqr", "krylov"):
            labels.clear()
            before = sum(client.run(sent).values()) + sum(answered)
            bigpca.pca(path, JOB.components, solver=solver, scores=False)
            passes, iteration = (
                sum(str(label).startswith("Pass") for label in labels),
                bigpca.plan(path, JOB.components, solver=solver).iteration,
            )
            model = 8 * WORKERS * JOB.columns * (iteration.block * passes if iteration else JOB.columns)
            measured = sum(client.run(sent).values()) + sum(answered) - before
            print(f"| `{solver}` | {model / 1e6:.1f} | {measured / 1e6:.1f} |")


if __name__ == "__main__":
    main()
