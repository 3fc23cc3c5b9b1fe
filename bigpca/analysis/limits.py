"""The limits past which an observation is an outlier."""

import numpy as np
import scipy.special
import xarray as xr

from bigpca.analysis import facts
from bigpca.blocks import Array

_ENOUGH_FOR_SPREAD, _SAMPLE = 30, 100_000
_TAIL = 0.1
_MOST_SKEW = 1.3  # Of the upper spread over the lower. Any more comes from the outliers themselves.
_ITERATED = 1e-8  # Of the total variance: what Krylov's components may miss of data that lies in their span.


def is_fitted(kept: xr.Dataset, t2: Array) -> bool:
    """The fitted observations give themselves away by their sum.

    With unequal weights they do not, and count as new: the light ones had little part in the fit.
    """
    n, k = facts.n_observations(kept), kept.sizes["component"]
    return len(t2) == n and bool(abs(t2.sum() / (k * (n - facts.option(kept, "ddof"))) - 1) < 1e-5)


def t2_limit(kept: xr.Dataset, alpha: float, fitted: bool) -> float:
    """From a beta distribution for the fitted observations, and from F for new ones."""
    n, k, ddof = facts.n_observations(kept), kept.sizes["component"], facts.option(kept, "ddof")
    centred = facts.option(kept, "center")
    if fitted:
        return float((n - ddof) * (n - centred) / n * scipy.special.betainccinv(k / 2, (n - k - centred) / 2, alpha))
    effective = facts.effective_size(kept)
    share = scipy.special.betainccinv(k / 2, (effective - k + 1 - centred) / 2, alpha)
    return float((n - ddof) / n * (effective + centred) * share / (1 - share))


def q_limit(result: xr.Dataset, kept: xr.Dataset, q: Array, alpha: float, fitted: bool) -> float:
    others = result.explained_variance.drop_sel(component=kept.component).values
    (unknown, lost), whole = facts.unexplained(result), facts.is_whole(result)
    iterated = _ITERATED * float(result.total_variance) * (result.attrs["solver"] == "krylov")
    rounding, mean = 10 * facts.rounding_variances(result).sum() + iterated, float(others.sum() + unknown)
    if whole:
        if mean <= rounding:
            return rounding
        limit = mean * _jackson_mudholkar(others / mean, alpha)
        return max(rounding, limit if fitted else _for_new(limit, result, kept))
    enough = len(q) >= _ENOUGH_FOR_SPREAD
    if not unknown:  # It is too small beside the components to be told from their variances.
        mean = float(np.clip(np.median(q) if enough else np.inf, mean, mean + lost))
    freedom = _freedom_of(q) if enough else _freedom_from(result, others, unknown) if unknown else 1
    degrees = float(max(1, min(freedom, _live_features(result) - kept.sizes["component"])))
    mean = mean if fitted or not unknown else _for_new(mean, result, kept)
    return max(rounding, float(mean / degrees * scipy.special.chdtri(degrees, alpha)))


def _live_features(result: xr.Dataset) -> int:
    return int((facts.scaled_variance(result) > 0).sum())


def _for_new(q: float, result: xr.Dataset, kept: xr.Dataset) -> float:
    """Both the centre and the components lie nearer to the fitted observations than to new ones."""
    n, effective, centred = facts.n_observations(result), facts.effective_size(result), facts.option(result, "center")
    unbiased = (n - facts.option(result, "ddof")) / n * (effective + centred) / (effective - centred)
    return (q + _overfit(result, kept)) * unbiased


def _overfit(result: xr.Dataset, kept: xr.Dataset) -> float:
    """How much less of new data than of the fitted the components take, if the noise is even (Paul, 2007)."""
    total, p, variances = float(result.total_variance), _live_features(result), result.explained_variance.values
    ratio, noise = p / (facts.effective_size(result) - 1), total / p

    def excess(seen: Array) -> Array:
        """The true variance over the noise, in its units, behind each one that is seen above the noise's edge."""
        half = (seen / noise - 1 - ratio) / 2
        return np.where(half > ratio**0.5, half + np.sqrt(np.maximum(half**2 - ratio, 0)), 0)

    for _ in range(50):
        found = excess(variances)
        signal = noise * float((found + 1)[found > 0].sum())
        noise = max(total - signal, 1e-15 * total) / max(1, p - int((found > 0).sum()))
    found = excess(seen := kept.explained_variance.values)
    taken = noise * (1 + np.maximum(found**2 - ratio, 0) / (found + ratio))
    return max(0.0, float((seen - taken).sum()))


def _jackson_mudholkar(shares: Array, alpha: float) -> float:
    second, third = (shares**2).sum(), (shares**3).sum()
    power = max(1e-3, 1 - 2 * third / (3 * second**2))
    base = 1 - scipy.special.ndtri(alpha) * power * (2 * second) ** 0.5 + second * power * (power - 1)
    return float(max(base, 0) ** (1 / power))


def _freedom_of(q: Array) -> float:
    """Of the chi-square that Q resembles. Its cube root is nearly normal, and quantiles are deaf to the outliers."""
    roots = np.cbrt(np.random.default_rng(0).choice(q, _SAMPLE) if len(q) > _SAMPLE else q)
    lower, middle, upper = np.quantile(roots, (_TAIL, 0.5, 1 - _TAIL))
    spread = min(upper - middle, _MOST_SKEW * (middle - lower)) / scipy.special.ndtri(1 - _TAIL)
    # The root has a variance of 2 / (9 h) about 1 - 2 / (9 h).
    return np.inf if spread == 0 else 2 / 9 * ((middle + np.hypot(middle, 2 * spread)) / (2 * spread)) ** 2


def _freedom_from(result: xr.Dataset, others: Array, unknown: float) -> float:
    """From the result alone, taking what its components leave in the features as uncorrelated."""
    squares = unknown**2 / max(1, _live_features(result) - result.sizes["component"])
    if facts.option(result, "center"):
        explained = facts.vectors(result) ** 2 @ result.explained_variance.values
        squares = max(squares, np.nansum((facts.scaled_variance(result).values.ravel() - explained) ** 2))
    return (others.sum() + unknown) ** 2 / (others @ others + squares)
