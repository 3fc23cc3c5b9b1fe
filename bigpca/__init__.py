"""Exact, labelled principal component analysis for matrices that do not fit in memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bigpca.errors import BigPCAError, BigPCAWarning
from bigpca.libraries import importing, in_turn
from bigpca.version import __version__ as __version__

if TYPE_CHECKING:
    from bigpca import analysis, plot, steps
    from bigpca.annotation import annotate
    from bigpca.conversion import convert
    from bigpca.covariances import correlation, covariance
    from bigpca.estimator import PCA
    from bigpca.fit import pca, plan
    from bigpca.imputation import impute
    from bigpca.known_matrix import from_covariance
    from bigpca.projection import project, reconstruct
    from bigpca.reporting import report
    from bigpca.result import open_result, save
    from bigpca.result.grids import on_grids
    from bigpca.statistics import moments

__all__ = [
    "PCA",
    "BigPCAError",
    "BigPCAWarning",
    "analysis",
    "annotate",
    "convert",
    "correlation",
    "covariance",
    "from_covariance",
    "impute",
    "moments",
    "on_grids",
    "open_result",
    "pca",
    "plan",
    "plot",
    "project",
    "reconstruct",
    "report",
    "save",
    "steps",
]

# Imported on first use, so that `bigpca --help` does not wait for Dask.
_MODULES = {
    "PCA": "estimator",
    "annotate": "annotation",
    "impute": "imputation",
    "convert": "conversion",
    "correlation": "covariances",
    "covariance": "covariances",
    "from_covariance": "known_matrix",
    "report": "reporting",
    "pca": "fit",
    "plan": "fit",
    "project": "projection",
    "reconstruct": "projection",
    "on_grids": "result.grids",
    "open_result": "result",
    "save": "result",
    "moments": "statistics",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'bigpca' has no attribute {name!r}")
    with importing(), in_turn():
        module = import_module(f"bigpca.{_MODULES.get(name, name)}")
    return getattr(module, name) if name in _MODULES else module


def __dir__() -> list[str]:
    return __all__
