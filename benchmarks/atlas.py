"""The `recipe` job in 1 GB on a store of your own, which may be too large for the peers that load it."""

import numpy as np

from benchmarks.harness import Settings, afresh, heading, row
from benchmarks.jobs import JOBS, contend


def run(settings: Settings) -> None:
    if settings.store is None:
        print("Give --store an AnnData Zarr store of raw counts in CSR.")
        return
    job, ours = JOBS["recipe"]._replace(memory="1GB"), None
    heading("Contender", "Seconds", "MB added", "Difference")
    for name in ("bigpca, capped", "scanpy with Dask"):
        seconds, megabytes, variances = afresh(contend, name, job, settings.store, job.paths(settings)[1])
        ours = variances if ours is None else ours
        row(name, seconds, f"{megabytes:,.0f}", f"{np.abs(variances / ours - 1).max():.0e}")
