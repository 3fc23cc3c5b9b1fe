"""How features and observations make up the components."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.analysis import facts
from bigpca.errors import BigPCAError
from bigpca.options import Options
from bigpca.passes.distances import Cosines
from bigpca.projection.meeting import meeting
from bigpca.projection.scoring import score_rows
from bigpca.result.labelling import POSITION, STRUCTURE

_SIDES = ("features", "observations")


def loadings(result: xr.Dataset) -> xr.DataArray:
    """Each component times the root of its variance.

    Examples
    --------
    >>> import bigpca
    >>> loadings(bigpca.from_covariance([[9, 0], [0, 4]])).values
    array([[3., 0.],
           [0., 2.]])
    """
    result = facts.checked(result)
    return (result.components * result.explained_variance.variable**0.5).rename("loadings")


def correlations(result: xr.Dataset) -> xr.DataArray:
    """The correlation of each feature with each component's scores. Constant features have NaN.

    Examples
    --------
    >>> import bigpca
    >>> correlations(bigpca.from_covariance([[1, 1.5], [1.5, 4]], scale=True)).sel(component=1).values.round(3)
    array([0.935, 0.935])
    """
    result = facts.checked(result)
    facts.require_centred(result, "A correlation with the components")
    covariances = result[STRUCTURE] if STRUCTURE in result else loadings(result)
    variance = facts.scaled_variance(result)
    return (covariances / variance.where(variance > 0) ** 0.5).clip(-1, 1).rename("correlations")


def top_features(result: xr.Dataset, n: int = 10, components: Any = None, sign: str = "both") -> pd.DataFrame:
    """The features with the largest loadings, as a table by ``component`` and ``rank``.

    Parameters
    ----------
    result : xarray.Dataset
    n : int
        How many for each component.
    components : int or list of int, optional
        Their numbers; by default all.
    sign : {"both", "positive", "negative"}
        Which end of a component to look at.

    Returns
    -------
    pandas.DataFrame
        The features' labels and annotations, then ``loading``, ``contribution`` and, if centred, ``correlation``.

    Examples
    --------
    >>> import bigpca
    >>> table = pd.DataFrame({"small": [1, 2, 3], "large": [30, 20, 10]})
    >>> top_features(bigpca.pca(table), components=1).feature.tolist()
    ['large', 'small']
    """
    result = facts.checked(result)
    facts.require_count("n", n)
    facts.require_choice("sign", sign, ("both", "positive", "negative"))
    result = result if components is None else facts.selected(result, components)
    vectors = facts.vectors(result).T
    strength = {"both": np.abs, "positive": np.positive, "negative": np.negative}[sign](vectors)
    order = np.argsort(-strength, axis=1, kind="stable")[:, :n]
    rows, ranks = np.nonzero(np.take_along_axis(strength, order, axis=1) > 0)
    cells = dict(zip(result.center.dims, np.unravel_index(order[rows, ranks], result.center.shape), strict=True))
    at = {dim: xr.Variable("entry", places) for dim, places in (cells | {"component": rows}).items()}
    measures = {"loading": loadings(result), "contribution": contributions(result)}
    measures |= {"correlation": correlations(result)} if facts.option(result, "center") else {}
    labels = facts.with_variables(result.center.coords.to_dataset(), {name: v.variable for name, v in measures.items()})
    names = [*cells, *(name for name in labels.coords if name not in (*cells, POSITION)), *measures]
    columns = {name: labels[name].variable.to_base_variable().isel(at, missing_dims="ignore").values for name in names}
    index = pd.MultiIndex.from_arrays([result.component.values[rows], ranks + 1], names=["component", "rank"])
    return pd.DataFrame({name: np.broadcast_to(column, len(index)) for name, column in columns.items()}, index)


def contributions(result: xr.Dataset, of: str = "features") -> xr.DataArray:
    """The percentage of each component that each feature, or each observation, makes up.

    Parameters
    ----------
    result : xarray.Dataset
    of : {"features", "observations"}
        Those of observations are lazy if the scores are.

    Examples
    --------
    >>> import bigpca
    >>> contributions(bigpca.pca(np.array([[-1, 0], [-1, 0], [2, 0]]), 1), "observations").values.round(1).ravel()
    array([16.7, 16.7, 66.7])
    """
    facts.require_choice("of", of, _SIDES)
    if of == "features":
        return (100 * facts.checked(result).components ** 2).rename("contributions")
    result = facts.checked(result, "scores", "singular_values")
    factors = 10 / result.singular_values.variable.where(~facts.is_null(result))
    squares = (result.scores * factors.astype(result.scores.dtype)) ** 2
    if len(weights := facts.weights(result)):
        facts.require_all_observations(result, "A weighted contribution")
        squares = squares * xr.Variable(facts.observation_dim(result), weights)
    return squares.rename("contributions")


def cos2(result: xr.Dataset, of: str = "features", data: Any = None, **reading: Any) -> xr.DataArray:
    """The share of each feature's variance, or of each observation's squared distance, that lies on each component.

    Parameters
    ----------
    result : xarray.Dataset
    of : {"features", "observations"}
    data : path or array, optional
        The observations, fitted or new. It is needed unless the result has all its components.
    **reading
        As in :func:`bigpca.project`.

    Examples
    --------
    >>> import bigpca
    >>> result = bigpca.from_covariance([[9, 0], [0, 4]], n_components=1)
    >>> cos2(result, "observations", np.array([[3, 4]])).values.round(2)
    array([[0.36]])
    """
    facts.require_choice("of", of, _SIDES)
    Options.of_reading(reading)  # A misspelt argument is refused even where no data is read.
    result = facts.checked(result)
    if of == "features":
        return (correlations(result) ** 2).rename("cos2")
    facts.require_unrotated(result, "cos2 of observations")
    facts.require_all_features(result, "cos2 of observations")
    if data is not None:
        with meeting(result, data, reading) as met:
            return score_rows(met, result, Cosines).rename("cos2")
    if not facts.is_whole(result):
        raise BigPCAError("cos2 of observations needs their distances. Give data=, or fit all the components.")
    squares = facts.checked(result, "scores").scores ** 2
    lengths = squares.variable.sum("component", skipna=False)
    return (squares / lengths.where(lengths > 0, 1)).rename("cos2")
