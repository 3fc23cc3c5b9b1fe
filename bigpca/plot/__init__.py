"""Plots of a result, in matplotlib. Each draws on ``ax``, or else in a new figure, and returns the axes."""

from bigpca.libraries import require

require("matplotlib", "plot", "Plotting")

from bigpca.plot.diagnostics import associations, outliers, qq, scree  # noqa: E402
from bigpca.plot.features import correlation_circle, loadings  # noqa: E402
from bigpca.plot.observations import biplot, scores  # noqa: E402

__all__ = ["associations", "biplot", "correlation_circle", "loadings", "outliers", "qq", "scores", "scree"]
