"""Large jobs on new local workers of one thread each, beside two threads and beside the peers on the same workers."""

from benchmarks.harness import Settings, afresh, heading, row
from benchmarks.jobs import JOBS, contend

_PEERS = {"tall": ("scanpy with Dask", "dask-ml"), "cells": ("scanpy with Dask",)}


def run(settings: Settings) -> None:
    heading("Job", "Two threads", "One worker", "Two workers", "scanpy, two workers", "dask-ml, two workers")
    for name, peers in _PEERS.items():
        if not settings.wants(name):
            continue
        job, paths = JOBS[name], JOBS[name].paths(settings)
        entries = [*(("bigpca", workers) for workers in (0, 1, 2)), *((peer, 2) for peer in peers)]
        turns = [
            [afresh(contend, who, job, *paths, workers).seconds for who, workers in entries]
            for _ in range(settings.repeats)
        ]
        row(f"`{name}`: {job.spec}", *map(min, zip(*turns, strict=True)), *[None] * (2 - len(peers)))
