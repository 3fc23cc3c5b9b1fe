"""The analyses that a report shows, where the result allows them."""

from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bigpca import analysis
from bigpca.analysis import facts
from bigpca.analysis.choosing import TooFewError, suitable_count
from bigpca.analysis.covariates import Covariate, varying_annotations
from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.result.labelling import WEIGHTS

SHOWN = 10  # Components.
_MOST_COVARIATES = 24
_QUICK_METHODS = ("marchenko-pastur", "broken-stick", "kaiser", "variance", "reconstruction")


class Findings(NamedTuple):
    """``shown`` has the first components that have any variance. A count of None is more than were fitted."""

    result: xr.Dataset
    shown: xr.Dataset
    counts: dict[str, int | None]
    covariates: dict[str, Covariate]  # Those most strongly associated come first.
    associations: xr.Dataset | None
    outliers: xr.Dataset | None

    @classmethod
    def of(cls, result: xr.Dataset, data: Any, reading: dict[str, Any]) -> Self:
        shown, counts = facts.leading(result, None).isel(component=slice(SHOWN)), dict[str, int | None]()
        for method in _QUICK_METHODS:
            with suppress(BigPCAError):  # It does not suit this kind of result.
                try:
                    counts[method] = analysis.choose_components(result, method)
                except TooFewError:
                    counts[method] = None
        covariates, tested = varying_annotations(shown) if "scores" in shown else {}, None
        if covariates:
            tested = analysis.associations(shown, covariates, memory=reading.get("memory"))
            tested = tested.isel(covariate=np.argsort(-_telling(tested, covariates, shown))[:_MOST_COVARIATES])
            covariates = {name: covariates[name] for name in tested.covariate.values}
        found = None
        if data is not None and WEIGHTS not in result and (count := suitable_count(result)):
            found = analysis.outliers(result, data, n_components=count, fitted_only=True, **reading)
        return cls(result, shown, counts, covariates, tested, found)


def _telling(tested: xr.Dataset, covariates: dict[str, Covariate], result: xr.Dataset) -> Array:
    """The share of the variance that each covariate explains, beyond what so many levels would by chance."""
    terms = np.array([len(c.categories) - 1 if isinstance(c, pd.Categorical) else 1 for c in covariates.values()])
    return (tested.r2.fillna(0).values - (terms / tested.n.values)[:, None]) @ result.explained_variance_ratio.values
