"""The only place that builds Dask graphs and runs them."""

from bigpca.engine.graph import Sweep, lazy_rows
from bigpca.engine.resources import Resources, find_resources, local_resources
from bigpca.engine.run import Engine

__all__ = ["Engine", "Resources", "Sweep", "find_resources", "lazy_rows", "local_resources"]
