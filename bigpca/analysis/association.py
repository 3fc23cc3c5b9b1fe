"""Which component tracks which annotation."""

from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from bigpca.analysis import facts
from bigpca.analysis.covariates import Covariate, columns_of, typed, varies, varying_annotations
from bigpca.analysis.score_sums import Sums, sums_with_scores
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing
from bigpca.matrix.weights import WEIGHT, efficiency
from bigpca.options import Options
from bigpca.passes import check_gaps
from bigpca.projection.meeting import meeting, places_in
from bigpca.result.labelling import WEIGHTS
from bigpca.steps.data import group_moments
from bigpca.summaries import Moments


def associations(
    result: xr.Dataset, covariates: Any = None, *, categorical: Any = (), memory: str | int | None = None
) -> xr.Dataset:
    """Test each component against each annotation: by regression on a number, and by analysis of variance on levels.

    Parameters
    ----------
    result : xarray.Dataset
    covariates : optional
        Names of the result's annotations; a DataFrame, Series or sample sheet, matched by name; or a dict of arrays.
        By default, every annotation that varies and is not just a name. Gaps are left out, for each on its own.
    categorical : str or list of str
        Those that are levels although they are numbers.
    memory : str or int, optional
        As in :func:`bigpca.pca`.

    Returns
    -------
    xarray.Dataset
        By ``covariate`` and ``component``: ``r2``, ``p_value``, ``p_adjusted`` (Benjamini-Hochberg, over the whole
        table) and, for numbers, ``correlation``. The coordinates ``kind`` and ``n`` describe each covariate.

    Examples
    --------
    >>> import bigpca
    >>> result = bigpca.pca(np.array([[0, 1], [0, -1], [9, 1], [9, -1]]))
    >>> associations(result, {"batch": list("aabb")}).r2.values.round(9)
    array([[1., 0.]])
    """
    result = facts.checked(result, "scores")
    chosen = _chosen(result, covariates, categorical, "associations")
    return _tested(result, chosen, sums_with_scores(result, list(chosen.values()), memory)[0])


def supplementary(
    result: xr.Dataset, covariates: Any = None, data: Any = None, *, categorical: Any = (), **reading: Any
) -> xr.Dataset:
    """Place variables that took no part in the fit, as FactoMineR does. For observations, see :func:`bigpca.project`.

    Parameters
    ----------
    result, covariates, categorical
        As in :func:`associations`.
    data : path or array, optional
        What was fitted. The levels' ``distance`` and ``level_cos2`` need it, unless the result has all its components.
    **reading
        As in :func:`bigpca.project`.

    Returns
    -------
    xarray.Dataset
        By ``covariate``: the ``correlation`` and ``cos2`` of numbers, and the ``eta2`` of levels. By ``level``, whose
        coordinate ``level_of`` names its covariate: the ``count``, the mean scores as ``coordinates``, the ``v_test``
        (how many standard errors those are from the centre), the ``distance`` of its mean and ``level_cos2``.

    Examples
    --------
    >>> import bigpca
    >>> result = bigpca.pca(np.array([[0, 1], [0, -1], [9, 1], [9, -1]]))
    >>> supplementary(result, {"batch": list("aabb")}).coordinates.sel(level="b", component=1).item()
    4.5
    """
    result = facts.checked(result, "scores")
    chosen = _chosen(result, covariates, categorical, "supplementary")
    sums, origin = sums_with_scores(result, list(chosen.values()), Options.of_reading(reading).memory)
    tested = _tested(result, chosen, sums)
    numeric = tested.kind == "numeric"
    found = xr.Dataset(
        {"correlation": tested.correlation, "cos2": tested.r2.where(numeric), "eta2": tested.r2.where(~numeric)}
    )
    factors = {name: (c, s) for (name, c), s in zip(chosen.items(), sums, strict=True) if isinstance(c, pd.Categorical)}
    if not factors:
        return found
    counts = np.concatenate([s.counts for _, s in factors.values()])
    means = origin + np.concatenate([s.scores for _, s in factors.values()]) / counts[:, None]
    dims = "level", "component"
    found = found.assign_coords(
        level=np.concatenate([c.categories.to_numpy(object) for c, _ in factors.values()]),
        level_of=("level", np.repeat(np.array([*factors], object), [len(s.counts) for _, s in factors.values()])),
    )
    given = result[WEIGHT].values if len(facts.weights(result)) else np.ones(1)
    repeats = 1 if (given % 1).any() else given.mean()  # Whole weights count observations, as in FactoMineR.
    tests = np.where(facts.is_null(result), np.nan, np.concatenate([_v_test(s, repeats) for _, s in factors.values()]))
    found = found.assign(count=("level", counts * repeats), coordinates=(dims, means), v_test=(dims, tests))
    if WEIGHTS in result or (data is None and not facts.is_whole(result)):
        return found
    levels = [c for c, _ in factors.values()]
    squared = (means**2).sum(axis=1) if data is None else _squared_distances(result, levels, data, reading)
    cos2 = means**2 / np.where(squared > 0, squared, 1)[:, None]
    return found.assign(distance=("level", np.sqrt(squared)), level_cos2=(dims, cos2))


def _chosen(result: xr.Dataset, covariates: Any, categorical: Any, caller: str) -> dict[str, Covariate]:
    levels = [categorical] if isinstance(categorical, str) else list(categorical)
    if covariates is None:
        chosen, columns = varying_annotations(result), columns_of(result, levels, caller)
    else:
        chosen, columns = {}, columns_of(result, covariates, caller)
    if unknown := set(levels) - set(columns):
        raise BigPCAError(
            f"categorical= names {listing(unknown)}, and the covariates are {listing(columns)}. Correct it."
        )
    chosen |= {name: typed(column, name in levels) for name, column in columns.items()}
    if not chosen:
        raise BigPCAError("The observations have no annotations that vary. Give covariates=, or fit with metadata=.")
    if empty := [name for name, values in chosen.items() if pd.isna(values).all()]:
        raise BigPCAError(f"{listing(empty)} is missing for every observation. Fill it in, or leave it out.")
    # Squares of a number in extreme units would leave the range of floats.
    return {name: c if isinstance(c, pd.Categorical) else c / (np.nanmax(np.abs(c)) or 1) for name, c in chosen.items()}


def _tested(result: xr.Dataset, chosen: dict[str, Covariate], sums: list[Sums]) -> xr.Dataset:
    weights = facts.weights(result)
    with np.errstate(divide="ignore", invalid="ignore"):  # What is constant has no R².
        tests = np.array([_test(values, part, weights) for values, part in zip(chosen.values(), sums, strict=True)])
    r2, p, correlation = np.where(facts.is_null(result), np.nan, tests).transpose(1, 0, 2)
    kinds = ["categorical" if isinstance(values, pd.Categorical) else "numeric" for values in chosen.values()]
    variables = {"r2": r2, "p_value": p, "p_adjusted": _benjamini_hochberg(p), "correlation": correlation}
    coords = {
        "covariate": np.array([*chosen], object),
        "component": result.component.values,
        "kind": ("covariate", np.array(kinds, object)),
        "n": ("covariate", [part.rows for part in sums]),
    }
    return xr.Dataset({name: (("covariate", "component"), values) for name, values in variables.items()}, coords)


def _spread(sums: Sums) -> tuple[Array, Array]:
    """The mean scores, and the sums of squares about them."""
    mean = sums.scores.sum(axis=0) / sums.counts.sum()
    return mean, sums.squares - sums.counts.sum() * mean**2


def _test(values: Covariate, sums: Sums, weights: Array) -> tuple[Array, Array, Array]:
    (mean, squares), n, terms = _spread(sums), sums.rows, max(1, len(sums.counts) - 1)
    if isinstance(values, pd.Categorical):
        between = sums.counts @ (sums.scores / sums.counts[:, None] - mean) ** 2
        r2, correlation = between / squares if 1 < len(sums.counts) < n else mean * np.nan, mean * np.nan
    else:
        own_squares = sums.own_squares if varies(values) else np.nan
        correlation = np.clip(sums.products / np.sqrt(squares * own_squares), -1, 1)
        r2 = correlation**2
    effective = n * efficiency(weights[~pd.isna(values)]) if len(weights) else n
    r2, freedom = np.clip(r2, 0, 1), effective - terms - 1
    return r2, scipy.special.betaincc(terms / 2, freedom / 2, r2) if freedom > 0 else r2 * np.nan, correlation


def _benjamini_hochberg(p: Array) -> Array:
    from scipy.stats import false_discovery_control  # It takes a third of a second to import.

    adjusted, known = p.copy(), ~np.isnan(p)
    adjusted[known] = false_discovery_control(p[known])
    return adjusted


def _v_test(sums: Sums, repeats: float) -> Array:
    """Each level's mean, in standard errors of so many drawn without replacement."""
    (mean, squares), counts, n = _spread(sums), sums.counts[:, None], sums.counts.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        return (sums.scores / counts - mean) / np.sqrt(squares / n / counts * (n - counts) / (n * repeats - 1))


def _squared_distances(result: xr.Dataset, factors: list[pd.Categorical], data: Any, reading: dict[str, Any]) -> Array:
    facts.require_all_features(result, "A level's distance")
    distances = []
    with meeting(result, data, reading, fitted_only=True) as (session, matrix, fit, *_):
        rows, p = places_in(result, matrix.labels, matrix.shape[0]), matrix.shape[1]
        weights = own[rows] if len(own := facts.weights(result)) else own
        source = session.by_rows(matrix, len(factors))
        for factor in factors:
            count = len(factor.categories) + 1  # The first group takes the gaps.
            fold = partial(group_moments, p, factor.codes[rows].astype(np.int64) + 1, count, weights=weights)
            _, *groups = session.fold_rows("Levels", source, fold, 64 * count * p, 0).parts
            distances += [np.nansum(((group.mean - fit.center) / fit.scale) ** 2) for group in groups]
        check_gaps(reduce(Moments.merge, groups), matrix.labels, masked=np.isnan(fit.center))
    return np.array(distances)
