"""Observations that lie too far along the components, or too far from them."""

from typing import Any

import numpy as np
import scipy.special
import xarray as xr

from bigpca.analysis import facts
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted
from bigpca.passes import Reader
from bigpca.passes.distances import PIECE, Distances, Measurer
from bigpca.passes.sinks import ArraySink
from bigpca.planning import find_route
from bigpca.planning.demand import of_distances
from bigpca.projection.meeting import meeting
from bigpca.projection.scoring import check_finite
from bigpca.result import Labeller
from bigpca.summaries import Largest

_MOST_EXPLAINED = 200  # Observations, by each statistic.
_ENOUGH_FOR_SPREAD, _SAMPLE = 30, 100_000
_OFF_THE_SPAN = 1e-8  # Of the total variance. Where the fit left none, iterated components may miss so much.
_UPPER = 0.9  # The quantile that gives the spread: near the tail that matters, and below up to a tenth of outliers.


def outliers(
    result: xr.Dataset,
    data: Any,
    alpha: float = 0.01,
    *,
    n_components: int | None = None,
    n_drivers: int = 5,
    fitted_only: bool = False,
    **reading: Any,
) -> xr.Dataset:
    """Find observations that do not fit, in one read of the data.

    Parameters
    ----------
    result : xarray.Dataset
    data : path or array
        The fitted observations, or new ones.
    alpha : float
        The share of ordinary, normally distributed observations that each limit flags.
    n_components : int, optional
        How many to keep; by default all that have any variance. :func:`choose_components` gives a good number.
    n_drivers : int
        How many features to name for a flagged observation.
    fitted_only : bool
        Leave out the observations that a filter or a subset kept from the fit.
    **reading
        As in :func:`bigpca.project`.

    Returns
    -------
    xarray.Dataset
        For each observation: Hotelling's ``t2`` on the kept components, the sum of squares ``q`` on all the others,
        ``t2_flag``, ``q_flag``, and ``outlier`` for either. Then ``t2_limit`` and ``q_limit``. For the 200 furthest
        over each limit, along ``t2_flagged`` and ``q_flagged``: the features that add most to that statistic, as
        ``t2_drivers`` and ``q_drivers``, with ``t2_driver_shares`` and ``q_driver_shares``.

    Examples
    --------
    >>> import bigpca
    >>> rng = np.random.default_rng(0)
    >>> data = rng.normal(size=(300, 1)) + 0.1 * rng.normal(size=(300, 8))
    >>> data[42, 3] += 2
    >>> found = outliers(bigpca.pca(data, 1), data)
    >>> int(found.q_flagged[0]), int(found.q_drivers[0, 0])
    (42, 3)
    """
    result = facts.fitted(result)
    facts.require_unrotated(result, "outliers")
    facts.require_share("alpha", alpha, 0.01)
    facts.require_count("n_drivers", n_drivers)
    kept, n = facts.leading(result, n_components), facts.n_observations(result)
    if (count := kept.sizes["component"]) >= n - 1:
        raise BigPCAError(
            f"On {counted(count, 'component')}, all of {counted(n, 'observation')} are equally far out. "
            "Keep fewer, with n_components=."
        )
    with meeting(kept, data, reading, fitted_only=fitted_only) as (session, matrix, fit, *_):
        resources, table = session.engine.resources, np.empty((matrix.shape[0], 2))
        measurer = Measurer(fit.components, fit, "float64", np.float64, bool(matrix.sparsity))
        distances = Distances(measurer, fit.components, kept.explained_variance.values, _MOST_EXPLAINED, n_drivers)
        with Reader(matrix, session.engine) as reader:
            reader.follow(find_route(matrix, of_distances(matrix, resources, count, PIECE), resources))
            worst = reader.write(distances, ArraySink(table), "Distances", cached=True).parts
            check_finite(table, reader, measurer)
    (t2, q), labeller = table.T, Labeller(matrix.labels)
    limits = {"t2": _t2_limit(kept, t2, alpha), "q": _q_limit(result, kept, q, alpha)}
    dim, flags = labeller.observation_dim, (t2 > limits["t2"], q > limits["q"])
    variables = {"t2": t2, "q": q, "t2_flag": flags[0], "q_flag": flags[1], "outlier": flags[0] | flags[1]}
    found = labeller.dataset({}, [dim], {"alpha": alpha, "n_components": count, "observation_dim": dim})
    found = facts.extended(found, {name: (dim, values) for name, values in variables.items()})
    for (name, limit), largest in zip(limits.items(), worst, strict=True):
        found = facts.extended(found, {f"{name}_limit": limit, **_drivers(name, limit, largest, found[dim], kept, fit)})
    return found


def _drivers(name: str, limit: float, largest: Largest, names: xr.DataArray, result: xr.Dataset, fit: Any) -> dict:
    rows, features, shares = (part[largest.values > limit] for part in largest.details)
    dims = f"{name}_flagged", "driver"
    return {
        dims[0]: (dims[0], names.to_index()[rows].to_flat_index().to_numpy()),
        f"{name}_drivers": (dims, facts.feature_names(result, fit.positions[features])),
        f"{name}_driver_shares": (dims, shares),
    }


def _t2_limit(kept: xr.Dataset, t2: Array, alpha: float) -> float:
    """The fitted observations have a beta distribution, and give themselves away by their sum. New ones have an F."""
    n, k, ddof = facts.n_observations(kept), kept.sizes["component"], facts.option(kept, "ddof")
    centred = facts.option(kept, "center")
    share = scipy.special.betainccinv(k / 2, (n - k - centred) / 2, alpha)
    if len(t2) == n and abs(t2.sum() / (k * (n - ddof)) - 1) < 1e-5:
        return float((n - ddof) * (n - centred) / n * share)
    share = scipy.special.betainccinv(k / 2, (n - k + 1 - centred) / 2, alpha)
    return float((n - ddof) * (n + centred) / n * share / (1 - share))


def _q_limit(result: xr.Dataset, kept: xr.Dataset, q: Array, alpha: float) -> float:
    others = result.explained_variance.drop_sel(component=kept.component).values
    rounding, unknown = 100 * facts.noise_floor(result), facts.unexplained(result)
    if (mean := others.sum() + unknown) <= rounding:
        return max(rounding, _OFF_THE_SPAN * float(result.total_variance))
    if not unknown:
        return mean * _jackson_mudholkar(others / mean, alpha)
    freedom = _freedom_of(q) if len(q) >= _ENOUGH_FOR_SPREAD else _freedom_from(result, others, unknown)
    freedom = float(np.clip(freedom, 1, facts.rank(result) - kept.sizes["component"]))
    return float(mean / freedom * scipy.special.chdtri(freedom, alpha))


def _jackson_mudholkar(shares: Array, alpha: float) -> float:
    second, third = (shares**2).sum(), (shares**3).sum()
    power = max(1e-3, 1 - 2 * third / (3 * second**2))
    base = 1 - scipy.special.ndtri(alpha) * power * (2 * second) ** 0.5 + second * power * (power - 1)
    return float(max(base, 0) ** (1 / power))


def _freedom_of(q: Array) -> float:
    """Of the chi-square that Q resembles. Its cube root is nearly normal, and quantiles are deaf to the outliers."""
    roots = np.cbrt(np.random.default_rng(0).choice(q, _SAMPLE) if len(q) > _SAMPLE else q)
    middle, upper = np.quantile(roots, (0.5, _UPPER))
    spread = (upper - middle) / scipy.special.ndtri(_UPPER)
    # The root has a variance of 2 / (9 h) about 1 - 2 / (9 h).
    return np.inf if spread == 0 else 2 / 9 * ((middle + np.hypot(middle, 2 * spread)) / (2 * spread)) ** 2


def _freedom_from(result: xr.Dataset, others: Array, unknown: float) -> float:
    """From the result alone, taking what its components leave in the features as uncorrelated."""
    squares = unknown**2 / (facts.rank(result) - result.sizes["component"])
    if facts.option(result, "center"):
        explained = facts.vectors(result) ** 2 @ result.explained_variance.values
        squares = max(squares, np.nansum((facts.scaled_variance(result).values.ravel() - explained) ** 2))
    return (others.sum() + unknown) ** 2 / (others @ others + squares)
