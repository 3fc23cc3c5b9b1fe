"""Fit a PCA on worker processes on this machine. Copy this file and change it.

python workflows/local.py expression.zarr pcs.zarr -k 50 --workers 4 --worker-memory 4GB
"""

import argparse

from distributed import Client, LocalCluster

import bigpca


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", help="any path that bigpca reads")
    parser.add_argument("out", help="the Zarr store to write")
    parser.add_argument("-k", type=int, default=10, help="number of components")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--worker-memory", default="auto", help="each worker's limit; bigpca uses half of it")
    args = parser.parse_args()

    cluster = LocalCluster(
        n_workers=args.workers,
        threads_per_worker=1,
        memory_limit=args.worker_memory,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",  # It would listen on every interface, whatever the host.
    )
    with cluster, Client(cluster):
        try:
            print(bigpca.plan(args.data, args.k, out=args.out))
            result = bigpca.pca(args.data, args.k, out=args.out)
        except bigpca.BigPCAError as error:
            parser.exit(2, f"error: {error}\n")
        print(result.explained_variance_ratio.to_series().to_string())


if __name__ == "__main__":
    main()
