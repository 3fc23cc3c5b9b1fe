"""How many components to keep."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.optimize
import xarray as xr

from bigpca.analysis import facts
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted
from bigpca.options import Options
from bigpca.passes.permuting import shuffled_squares
from bigpca.projection.meeting import meeting
from bigpca.result.grids import stacked

METHODS = ("marchenko-pastur", "parallel", "broken-stick", "kaiser", "variance", "reconstruction")
_TRACY_WIDOM_99 = 2.0234  # The largest variance of noise passes so many of its own units once in a hundred.
_SHUFFLE_TOL = 1e-3
_DOMINANT = 0.7  # A first component with such a share counts, even if it is a single feature.
_MOST_LOUD = 2


class TooFewError(BigPCAError):
    """The count is at least the number of components that were fitted."""


def choose_components(
    result: xr.Dataset,
    method: str = "marchenko-pastur",
    data: Any = None,
    *,
    share: float = 0.8,
    permutations: int = 20,
    seed: int = 0,
    **reading: Any,
) -> int:
    """Count the components that are worth keeping, which may be none.

    If the count could be more than the result has, this raises: fit more.

    Parameters
    ----------
    result : xarray.Dataset
    method : str
        Keep those above: what independent noise would reach (``"marchenko-pastur"``); the 95th percentile of shuffled
        data (``"parallel"``); the pieces of a randomly broken stick (``"broken-stick"``); one feature's variance
        (``"kaiser"``). Or keep the fewest that reach ``share`` (``"variance"``), or those that best predict each
        feature from the others (``"reconstruction"``).
    data : path or array, optional
        What was fitted. Only ``"parallel"`` reads it.
    share : float
        For ``"variance"``.
    permutations, seed : int
        For ``"parallel"``, which takes a fit for each permutation.
    **reading
        As in :func:`bigpca.project`.

    Examples
    --------
    >>> import bigpca
    >>> rng = np.random.default_rng(0)
    >>> signal = rng.normal(size=(500, 3)) @ rng.normal(size=(3, 100))
    >>> choose_components(bigpca.pca(signal + rng.normal(size=signal.shape), 10))
    3
    """
    result = facts.checked(result)
    facts.require_choice("method", method, METHODS)
    facts.require_unrotated(result, "choose_components")
    facts.require_leading(result, "choose_components")
    facts.require_all_features(result, "choose_components")
    Options.of_reading(reading)
    if method in ("marchenko-pastur", "reconstruction"):
        facts.require_centred(result, f"The method {method!r}")
    kept = facts.leading(result, min(facts.rank(result), int((~facts.is_null(result)).sum())))
    variances, total, rank = kept.explained_variance.values, float(result.total_variance), facts.rank(result)
    if method == "variance":
        facts.require_share("share", share, 0.9)
        count = int(np.searchsorted(variances.cumsum(), share * total * (1 - 1e-12))) + 1
        settled = count <= len(variances)
    elif method == "reconstruction":
        count = _least_reconstruction_error(kept)
        settled = len(variances) >= 2 * count + 3  # The error may rise for a few components, and then fall again.
    elif method == "marchenko-pastur":
        count, settled = _above_noise(kept)
    else:
        limits = {
            "parallel": lambda: _shuffled(kept, data, permutations, seed, reading),
            "broken-stick": lambda: total / rank * np.cumsum(1 / np.arange(rank, 0, -1))[::-1][: len(variances)],
            "kaiser": lambda: 1 if facts.has_unit_variances(result) else total / int(result.center.count()),
        }[method]()
        count = int(np.argmin([*(variances > limits), False]))
        settled = count < len(variances)
    if not settled and facts.has_more(result):
        raise TooFewError(
            f"The method {method!r} cannot tell from {counted(len(variances), 'component')}, and may keep more. "
            "Fit again with a larger n_components."
        )
    return min(count, len(variances))


def suitable_count(result: xr.Dataset) -> int:
    """How many components to judge outliers on: some variance must be left for Q, and some freedom for T²."""
    usable = facts.leading(result, None).sizes["component"]
    most = min(usable - (not facts.has_more(result)), round(facts.effective_size(result)) // 3)
    with suppress(BigPCAError):
        return min(most, max(2, choose_components(result)))
    return most


def _residuals(result: xr.Dataset) -> tuple[Array, Array]:
    """After none of the components, the first, and so on: the variance that each feature has left, and its leverage."""
    variance = facts.scaled_variance(result).values.ravel()
    squares = np.pad(facts.vectors(result)[variance > 0].T ** 2, ((1, 0), (0, 0)))
    explained = (squares * np.pad(result.explained_variance.values, (1, 0))[:, None]).cumsum(axis=0)
    return np.maximum(variance[variance > 0] - explained, 0), squares.cumsum(axis=0)


def _above_noise(result: xr.Dataset) -> tuple[int, bool]:
    """Test each component against noise with the variances that the earlier ones leave in the features.

    Scaled features are alike to begin with, so the edge of the plain law holds for them too, and the lower counts.
    Returns also whether some component ended the search.
    """
    (left, leverage), freedom = _residuals(result), facts.effective_size(result) - 1
    plain = _edge(np.full(left.shape[1], left[0].mean()), freedom) if facts.has_unit_variances(result) else np.inf
    count = int(left.shape[1] > 2 and float(result.explained_variance_ratio[0]) > _DOMINANT)
    for j, variance in enumerate(result.explained_variance.values[: facts.rank(result) - 1]):
        noise = left[j] / np.maximum(1 - leverage[j], 0.1)  # A feature that was a component has little left to tell.
        if variance > min(plain, _edge(noise, max(1, freedom - j))):
            count = j + 1
        elif (leverage[j + 1] - leverage[j]).max() < 0.5 or j > 2 * count + _MOST_LOUD:
            return count, True  # Otherwise it is one loud feature, behind which there may be more.
    return count, False


def _edge(variances: Array, freedom: float) -> float:
    """The largest eigenvalue that independent features of these variances should give, and its fluctuation."""
    if not (unit := variances.max()):
        return 0.0
    variances = variances / unit
    bounds = 1 + 1e-12, 1.01 * (1 + (len(variances) / freedom) ** 0.5)
    least = scipy.optimize.minimize_scalar(
        lambda x: x + x / freedom * (variances / (x - variances)).sum(), bounds=bounds, options={"xatol": 1e-9}
    )
    width = least.x * (1 + ((variances / (least.x - variances)) ** 3).sum() / freedom) ** (1 / 3) / freedom ** (2 / 3)
    return unit * (least.fun + _TRACY_WIDOM_99 * width)


def _least_reconstruction_error(result: xr.Dataset) -> int:
    """Qin and Dunia (2000): the variance of the error in predicting each feature from the others, over its own."""
    left, leverage = _residuals(result)
    errors = (left / left[0] / np.maximum(1 - leverage, 1e-9) ** 2).sum(axis=1)
    errors[(leverage > 1 - 1e-9).any(axis=1)] = np.inf  # A feature that is itself a component cannot be predicted.
    return int(np.argmin(errors[1 : max(2, facts.rank(result))])) + 1


def _shuffled(result: xr.Dataset, data: Any, permutations: int, seed: int, reading: dict[str, Any]) -> Array:
    facts.require_count("permutations", permutations)
    if data is None:
        raise BigPCAError('The method "parallel" shuffles the data that was fitted. Give that as data=.')
    facts.require_all_observations(result, 'The method "parallel"')
    if facts.option(result, "weights"):
        raise BigPCAError('The method "parallel" takes no weights of observations. Use "marchenko-pastur".')
    center = facts.option(result, "center")
    options = Options(result.sizes["component"], center=center, tol=_SHUFFLE_TOL, seed=seed, scores=False)
    with meeting(stacked(result), data, reading, fitted_only=True) as (session, matrix, fit, *_):
        live = ~np.isnan(fit.center)
        squares = list(
            shuffled_squares(session, matrix.narrowed(features=live), fit.scale[live], options, permutations)
        )
    return np.quantile(squares, 0.95, axis=0) / (facts.n_observations(result) - facts.option(result, "ddof"))
