"""Fit a PCA on workers that are Slurm jobs. Copy this file and change it.

python workflows/slurm.py atlas.h5ad pcs.zarr -k 50 --jobs 8 --cores 8 --memory 32GB --interface ib0

Run it again, or let slurm.sbatch requeue it, and it resumes. For PBS or LSF, replace SLURMCluster by
dask_jobqueue's PBSCluster or LSFCluster, which take the same arguments (LSF's walltime is HH:MM).
"""

import argparse
import signal
import sys
import tempfile

from dask_jobqueue import SLURMCluster
from distributed import Client

import bigpca


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="a path that every node sees, or a URL")
    parser.add_argument("out", help="the Zarr store to write")
    parser.add_argument("-k", type=int, default=10, help="number of components")
    parser.add_argument("--jobs", type=int, default=2, help="number of workers")
    parser.add_argument("--cores", type=int, default=1, help="threads of each worker")
    parser.add_argument("--memory", default="4GB", help="each worker's limit; bigpca uses half of it")
    parser.add_argument("--walltime", default="04:00:00")
    parser.add_argument("--queue", help="the partition")
    parser.add_argument("--interface", help="the network to use, such as ib0")
    args = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))  # This cancels the workers' jobs.

    # Whoever reaches an open scheduler can run code as you, so it uses TLS. Its keys go in a private, shared folder.
    with tempfile.TemporaryDirectory(prefix=".bigpca-keys-", dir=".") as keys:
        cluster = SLURMCluster(
            cores=args.cores,
            processes=1,
            memory=args.memory,
            walltime=args.walltime,
            queue=args.queue,
            interface=args.interface,
            security=True,
            shared_temp_directory=keys,
            log_directory="bigpca-logs",
            # The dashboards have no TLS, and would listen on every interface.
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
        )
        with cluster, Client(cluster) as client:
            cluster.scale(jobs=args.jobs)
            client.wait_for_workers(args.jobs)  # The plan is made for the workers that are there.
            print(f"{args.jobs} workers have joined {cluster.scheduler_address}", flush=True)
            try:
                result = bigpca.pca(args.data, args.k, out=args.out, checkpoint=f"{args.out.rstrip('/')}.checkpoint")
            except bigpca.BigPCAError as error:
                parser.exit(2, f"error: {error}\n")
            print(result.explained_variance_ratio.to_series().to_string())


if __name__ == "__main__":
    main()
