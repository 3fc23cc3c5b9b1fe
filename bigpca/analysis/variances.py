"""What the variances alone say."""

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.analysis import facts
from bigpca.errors import BigPCAError
from bigpca.options import is_number
from bigpca.projection.rebuilding import units
from bigpca.result.labelling import with_components


def summary(result: xr.Dataset) -> pd.DataFrame:
    """Each component's ``standard_deviation``, ``share`` of the variance and ``cumulative_share``, as a table.

    Examples
    --------
    >>> import bigpca
    >>> summary(bigpca.from_covariance([[9, 0], [0, 1]])).loc[1].round(2).to_dict()
    {'standard_deviation': 3.0, 'share': 0.9, 'cumulative_share': 0.9}
    """
    result = with_components(result, "explained_variance", "explained_variance_ratio")
    shares = result.explained_variance_ratio.values
    columns = {"standard_deviation": result.explained_variance.values**0.5, "share": shares}
    return pd.DataFrame(columns | {"cumulative_share": shares.cumsum()}, result.component.to_index())


def standard_errors(result: xr.Dataset, n_effective: float | str | None = None) -> xr.DataArray:
    """The standard error of each variance by North's rule: the variance times ``sqrt(2 / n)``.

    Parameters
    ----------
    result : xarray.Dataset
    n_effective : float or "autocorrelation", optional
        The number of independent observations; by default all, less what unequal weights lose. For a time series,
        ``"autocorrelation"`` takes ``n (1 - r²) / (1 + r²)``, for each component's correlation ``r`` at a lag of one.

    Returns
    -------
    xarray.DataArray
        With the coordinates ``n_effective`` and ``separated``, which is False for a component that lies
        within its standard error of a neighbour, and so may be a mixture of both, or whose neighbour was not fitted.

    Examples
    --------
    >>> import bigpca
    >>> standard_errors(bigpca.from_covariance([[10, 0], [0, 1]]), n_effective=50).values.round(2)
    array([2. , 0.2])
    """
    result = facts.checked(result)
    facts.require_unrotated(result, "standard_errors")
    if n_effective is None:
        sizes = np.full(result.sizes["component"], facts.effective_size(result))
    elif is_number(n_effective) and float(n_effective) > 0:
        sizes = np.full(result.sizes["component"], float(n_effective))
    elif n_effective == "autocorrelation":
        squared = _autocorrelation(result) ** 2
        sizes = np.maximum(1, facts.effective_size(result) * (1 - squared) / (1 + squared))
    else:
        raise BigPCAError(f'n_effective={n_effective!r} is not valid. Give a number above zero, or "autocorrelation".')
    variances = result.explained_variance.values
    errors, numbers = variances * np.sqrt(2 / sizes), result.component.values
    known = {0: np.inf, facts.rank(result) + 1: -np.inf} | dict(zip(numbers, variances, strict=True))
    before, after = (np.array([known.get(number + step, np.nan) for number in numbers]) for step in (-1, 1))
    separated = np.minimum(before - variances, variances - after) > errors
    coords = {"component": result.component.values, "n_effective": ("component", sizes)}
    return xr.DataArray(errors, coords | {"separated": ("component", separated)}, "component", "standard_error")


def _autocorrelation(result: xr.Dataset) -> np.ndarray:
    facts.require_centred(result := facts.checked(result, "scores"), "The autocorrelation")
    facts.require_all_observations(result, "The autocorrelation")
    scores, squares = result.scores.transpose(..., "component").data, result.singular_values.values**2
    scores = scores * np.sqrt(weights[:, None]) if len(weights := facts.weights(result)) else scores
    lagged = np.asarray(np.einsum("ij,ij->j", scores[:-1], scores[1:], dtype=np.float64))
    return np.divide(lagged, squares, out=np.zeros(len(squares)), where=~facts.is_null(result))


def compression(result: xr.Dataset) -> pd.DataFrame:
    """How well the components up to each one stand in for the data, as it entered centring.

    Returns
    -------
    pandas.DataFrame
        ``ratio``: the bytes of the dense data over those of the scores, components, centre and scale.
        ``relative_error``: the norm of what they miss, over that of the centred and scaled data.
        ``rms_error``: the root mean square of what they miss, in the data's units.

    Examples
    --------
    >>> import bigpca
    >>> rank_one = np.outer(np.arange(1000), np.arange(100))
    >>> compression(bigpca.pca(rank_one, 1)).loc[1].round(2)[["ratio", "relative_error"]].tolist()
    [76.92, 0.0]
    """
    result = facts.checked(result)
    facts.require_unrotated(result, "compression")
    facts.require_all_features(result, "compression")
    n, p, total = facts.n_observations(result), int(result.center.count()), float(result.total_variance)
    size, variances = result.scores.dtype.itemsize if "scores" in result else 8, result.explained_variance.values
    stored = np.arange(1, len(variances) + 1) * (size * n + 8 * result.center.size) + 16 * result.center.size
    whole, unweighted = total, 0.0
    if facts.option(result, "scale") or facts.option(result, "feature_weights"):
        # Without centring, the features' mean squares are not known.
        whole = float(result.feature_variance.sum()) if facts.option(result, "center") else np.nan
        unweighted = float(result.feature_variance.where(result.scale == np.inf).sum())  # No component rebuilds these.
    explained = variances * (np.nan_to_num(units(result).values.ravel()) ** 2 @ facts.vectors(result) ** 2)
    partial = np.arange(1, len(variances) + 1) < facts.rank(result)
    missed = np.maximum(whole - unweighted - explained.cumsum(), 0) * partial + unweighted
    columns = {
        "ratio": size * n * result.center.size / stored,
        "relative_error": np.sqrt(np.maximum(1 - variances.cumsum() / total, 0) * partial),
        "rms_error": np.sqrt(missed * (n - facts.option(result, "ddof")) / (n * p)),
    }
    return pd.DataFrame(columns, result.component.to_index())
