"""Principal component regression."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg
import xarray as xr

from bigpca.analysis import facts
from bigpca.analysis.covariates import one_column, typed, varies
from bigpca.analysis.score_sums import mean_of, sums_with_scores
from bigpca.errors import BigPCAError, counted
from bigpca.projection import project
from bigpca.projection.rebuilding import units
from bigpca.result import check_result
from bigpca.result.labelling import WEIGHTS


def regress(
    result: xr.Dataset, y: Any, n_components: int | None = None, *, memory: str | int | None = None
) -> xr.Dataset:
    """Regress a response on the leading components, by least squares.

    Parameters
    ----------
    result : xarray.Dataset
    y : str, Series, DataArray or array
        The name of an annotation, or a number for each observation, matched by name if it has names.
        Observations with gaps are left out.
    n_components : int, optional
        By default, all that have any variance.
    memory : str or int, optional
        As in :func:`bigpca.pca`.

    Returns
    -------
    xarray.Dataset
        A model for :func:`predict` and :func:`bigpca.save`. It is the result without its observations, and with
        ``coefficients`` on the features, in the units that entered centring, and their ``intercept``;
        ``component_coefficients``; and the ``r2`` of the components up to each.

    Examples
    --------
    >>> import bigpca
    >>> table = pd.DataFrame({"a": [0, 1, 2, 5], "b": [10, 30, 20, 0]})
    >>> model = regress(bigpca.pca(table, scale=True), 3 * table.a - table.b + 7)
    >>> model.coefficients.values.round(9), round(float(model.intercept), 9)
    (array([ 3., -1.]), 7.0)
    """
    kept = facts.leading(facts.checked(result, "scores"), n_components)
    facts.require_all_features(kept, "regress")
    name, column = one_column(kept, y, "regress")
    response = typed(column.astype(np.float64) if column.dtype.kind == "b" else column)
    if isinstance(response, pd.Categorical) or not varies(response):
        raise BigPCAError(f"The response {name!r} is not a number that varies. Give one; for levels, see associations.")
    (sums,), origin = sums_with_scores(kept, [response], memory, crossed=True)
    (n,), (total,) = sums.counts, sums.scores
    products, lengths = sums.squares - np.outer(total, total) / n, np.sqrt(sums.squares.diagonal())
    if (
        sums.rows <= len(total)
        or not lengths.all()
        or np.linalg.eigvalsh(products / np.outer(lengths, lengths))[0] < 1e-12
    ):
        raise BigPCAError(
            f"The {counted(sums.rows, 'observation')} with a response cannot tell {counted(len(total), 'component')} "
            "apart. Use fewer, with n_components=."
        )
    triangle = np.linalg.cholesky(products)
    steps = scipy.linalg.solve_triangular(triangle, sums.products, lower=True)
    slopes = scipy.linalg.solve_triangular(triangle.T, steps)
    weights = facts.vectors(kept, WEIGHTS if WEIGHTS in kept else "components") @ slopes
    coefficients = weights.reshape(kept.scale.shape) / kept.scale.values
    at_center = mean_of(response, facts.weights(kept)) - (origin + total / n) @ slopes
    variables = {
        "coefficients": (kept.scale.dims, coefficients),
        "intercept": at_center - np.nansum(coefficients * kept.center.values),
        "prediction_at_center": at_center,
        "component_coefficients": ("component", slopes),
        "r2": ("component", np.minimum(1, np.cumsum(steps**2) / sums.own_squares)),
    }
    model = kept.drop_dims(facts.observation_dim(kept))
    return facts.with_variables(model, variables).assign_attrs(response=name, n_responses=sums.rows)


def predict(model: xr.Dataset, data: Any, absent: str = "raise", **reading: Any) -> xr.DataArray:
    """The response that a model of :func:`regress` gives for each observation, through the fitted steps.

    ``absent`` and the other arguments are those of :func:`bigpca.project`.

    Examples
    --------
    >>> import bigpca
    >>> table = pd.DataFrame({"a": [0, 1, 2, 5], "b": [10, 30, 20, 0]})
    >>> model = regress(bigpca.pca(table), 2 * table.a)
    >>> predict(model, pd.DataFrame({"b": [3], "a": [4]})).values.round(9)
    array([8.])
    """
    check_result(model)
    if "prediction_at_center" not in model:
        raise BigPCAError("predict takes a model. Make one of this result with bigpca.analysis.regress.")
    slopes = model.component_coefficients
    if absent != "lstsq":  # Otherwise one combination of the components does for all.
        combined = (model.coefficients * units(model)).expand_dims(component=[1])
        model, slopes = model.drop_dims("component").assign(components=combined), slopes[:1].copy(data=[1.0])
    scores = project(model, data, absent, **reading)
    values = scores.transpose(..., "component").data @ slopes.values + float(model.prediction_at_center)
    return scores.isel(component=0, drop=True).copy(data=values).rename(model.attrs["response"])
