"""Functions of a result. Those that need the data stream it, under ``memory=`` and on any active cluster."""

from bigpca.analysis.association import associations, supplementary
from bigpca.analysis.choosing import choose_components
from bigpca.analysis.eigen import spectral, split
from bigpca.analysis.interpretation import contributions, correlations, cos2, loadings, top_features
from bigpca.analysis.monitoring import outliers
from bigpca.analysis.regression import predict, regress
from bigpca.analysis.rotation import rotate
from bigpca.analysis.variances import compression, standard_errors, summary

__all__ = [
    "associations",
    "choose_components",
    "compression",
    "contributions",
    "correlations",
    "cos2",
    "loadings",
    "outliers",
    "predict",
    "regress",
    "rotate",
    "spectral",
    "split",
    "standard_errors",
    "summary",
    "supplementary",
    "top_features",
]
