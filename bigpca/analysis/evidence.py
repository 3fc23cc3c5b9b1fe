"""Minka's estimate of the number of components, by Laplace's approximation to the evidence for each."""

import numpy as np
import scipy.special
import xarray as xr

from bigpca.analysis import facts
from bigpca.errors import BigPCAError


def most_likely_count(result: xr.Dataset) -> int:
    """Of a result with all its components."""
    variances, n = result.explained_variance.values, facts.n_observations(result)
    if n < (p := result.center.size):
        raise BigPCAError("n_components='mle' is only supported if n_samples >= n_features. Give a count.")
    variances, p = variances / variances[0], len(variances)
    best, count, prior, gaps, among_kept = -np.inf, 1, 0.0, 0.0, 0.0
    with np.errstate(divide="ignore", invalid="ignore"):
        for k in range(1, min(p, int((~facts.is_null(result)).sum()) + 1)):
            kept, last, noise = variances[:k], variances[k - 1], max(variances[k:].mean(), 1e-15)
            prior += scipy.special.gammaln((p - k + 1) / 2) - (p - k + 1) / 2 * np.log(np.pi) - np.log(2)
            gaps += np.log(last - variances[k:]).sum()
            among_kept += np.log(1 / last - 1 / kept[:-1]).sum()
            free = p * k - k * (k + 1) / 2
            curvature = gaps + among_kept + (p - k) * np.log(1 / noise - 1 / kept).sum() + free * np.log(n)
            likelihood = -n / 2 * (np.log(kept).sum() + (p - k) * np.log(noise))
            evidence = prior + likelihood + (free + k) / 2 * np.log(2 * np.pi) - curvature / 2 - k / 2 * np.log(n)
            best, count = (evidence, k) if evidence > best else (best, count)
    return count
