"""Fit a PCA on a Dask cluster that is already running. Copy this file and change it.

python workflows/scheduler.py tls://HOST:8786 s3://bucket/atlas.zarr s3://bucket/pcs.zarr -k 50
python workflows/scheduler.py scheduler.json atlas.h5ad pcs.zarr -k 50

Any Dask cluster will do. On Kubernetes, connect with Client(dask_kubernetes.operator.KubeCluster(image=...)), from
an image that has bigpca, and keep the data, the output and the checkpoint in an object store.
"""

import argparse

from distributed import Client

import bigpca


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scheduler", help="its address, or the file that dask scheduler --scheduler-file wrote")
    parser.add_argument("data", help="a path that every worker sees, or a URL")
    parser.add_argument("out", help="the Zarr store to write")
    parser.add_argument("-k", type=int, default=10, help="number of components")
    args = parser.parse_args()

    with Client(args.scheduler) if "://" in args.scheduler else Client(scheduler_file=args.scheduler):
        try:
            result = bigpca.pca(args.data, args.k, out=args.out, checkpoint=f"{args.out.rstrip('/')}.checkpoint")
        except bigpca.BigPCAError as error:
            parser.exit(2, f"error: {error}\n")
        print(result.explained_variance_ratio.to_series().to_string())


if __name__ == "__main__":
    main()
