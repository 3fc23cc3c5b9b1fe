"""Write any input as a Zarr store that a cluster reads quickly. Copy this file and change it.

python workflows/convert.py counts.csv counts.zarr --transpose
python workflows/convert.py donor1.h5ad donor2.h5ad s3://bucket/atlas.zarr

It pays for text, for CSC, for chunks that run across the observations, and for HDF5 or netCDF in an object store.
To convert on a cluster, open a Client first, as the other workflows do.
"""

import argparse

import bigpca


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="+", help="any paths or URLs that bigpca reads; several are stacked")
    parser.add_argument("out", help="the Zarr store to create")
    parser.add_argument("--array", help="which array, if the input holds several")
    parser.add_argument("--transpose", action="store_true", help="rows are features")
    parser.add_argument("--memory", help="the most to use, such as 4GB")
    args = parser.parse_args()

    data = args.data if args.data[1:] else args.data[0]
    try:
        bigpca.convert(data, args.out, array=args.array, transpose=args.transpose, memory=args.memory)
    except bigpca.BigPCAError as error:
        parser.exit(2, f"error: {error}\n")
    print(f"Wrote {args.out}")


if __name__ == "__main__":
    main()
