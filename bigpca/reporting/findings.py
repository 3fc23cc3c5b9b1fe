"""The analyses that a report shows, where the result allows them."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

import xarray as xr

from bigpca import analysis
from bigpca.analysis import facts
from bigpca.analysis.choosing import TooFewError
from bigpca.analysis.covariates import Covariate, telling_columns
from bigpca.errors import BigPCAError
from bigpca.result.labelling import WEIGHTS

SHOWN = 10  # Components.
_MOST_COVARIATES = 24
_QUICK_METHODS = ("marchenko-pastur", "broken-stick", "kaiser", "variance", "reconstruction")


class Findings(NamedTuple):
    """``live`` has the first components that have any variance. A count of None is more than were fitted."""

    result: xr.Dataset
    live: xr.Dataset
    counts: dict[str, int | None]
    covariates: dict[str, Covariate]  # Those most strongly associated come first.
    associations: xr.Dataset | None
    outliers: xr.Dataset | None

    @classmethod
    def of(cls, result: xr.Dataset, data: Any, reading: dict[str, Any]) -> Self:
        live, counts = facts.leading(result, None).isel(component=slice(SHOWN)), dict[str, int | None]()
        for method in _QUICK_METHODS:
            with suppress(BigPCAError):  # It does not suit this kind of result.
                try:
                    counts[method] = analysis.choose_components(result, method)
                except TooFewError:
                    counts[method] = None
        covariates, tested = telling_columns(live) if "scores" in live else {}, None
        if covariates:
            tested = analysis.associations(live, covariates, memory=reading.get("memory"))
            explained = (tested.r2.fillna(0) * live.explained_variance_ratio.values).sum("component")
            # Many levels explain much by chance.
            chance = [
                len(getattr(c, "categories", "ab")) / n
                for c, n in zip(covariates.values(), tested.n.values, strict=True)
            ]
            order = (chance * live.explained_variance_ratio.values.sum(keepdims=True) - explained.values).argsort()
            tested = tested.isel(covariate=order[:_MOST_COVARIATES])
            covariates = {name: covariates[name] for name in tested.covariate.values}
        found = None
        if data is not None and WEIGHTS not in result and (count := _kept_for_outliers(result, counts)):
            found = analysis.outliers(result, data, n_components=count, fitted_only=True, **reading)
        return cls(result, live, counts, covariates, tested, found)


def _kept_for_outliers(result: xr.Dataset, counts: dict[str, int | None]) -> int:
    """Some variance must be left for Q, and some freedom for T²."""
    usable = facts.leading(result, None).sizes["component"]
    most = min(usable - (not facts.unexplained(result)), facts.n_observations(result) // 3)
    chosen = counts.get("marchenko-pastur")
    return min(most, usable if chosen is None else max(2, chosen))
