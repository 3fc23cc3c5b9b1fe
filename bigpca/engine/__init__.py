"""The only place that builds Dask graphs and runs them."""

from bigpca.engine.blas import SMALL, blas_threads_for, one_blas_thread
from bigpca.engine.graph import Sweep, lazy_rows
from bigpca.engine.resources import Resources, find_resources, local_resources
from bigpca.engine.run import Engine

__all__ = [
    "SMALL",
    "Engine",
    "Resources",
    "Sweep",
    "blas_threads_for",
    "find_resources",
    "lazy_rows",
    "local_resources",
    "one_blas_thread",
]
