"""Observations that lie too far along the components, or too far from them."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bigpca.analysis import facts
from bigpca.analysis.limits import is_fitted, q_limit, t2_limit
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Labels
from bigpca.passes import Reader
from bigpca.passes.distances import PIECE, Distances, Measurer
from bigpca.passes.sinks import ArraySink
from bigpca.planning import find_route
from bigpca.planning.demand import of_distances
from bigpca.projection.meeting import meeting
from bigpca.projection.scoring import check_finite
from bigpca.result import Labeller
from bigpca.result.grids import stacked
from bigpca.summaries import Largest

_MOST_EXPLAINED = 200  # Observations, by each statistic.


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
        Take only the result's own observations, and not those that a filter or a subset left out.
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
    result = stacked(facts.checked(result))
    facts.require_unrotated(result, "outliers")
    facts.require_all_features(result, "outliers")
    facts.require_share("alpha", alpha, 0.01)
    facts.require_count("n_drivers", n_drivers)
    kept, n = facts.leading(result, n_components), round(facts.effective_size(result))
    if (count := kept.sizes["component"]) >= n - 1:
        raise BigPCAError(
            f"On {counted(count, 'component')}, all of {counted(n, 'observation')} are equally far out"
            f"{', which is as many as the weights leave' if n < facts.n_observations(result) else ''}. "
            "Keep fewer, with n_components=."
        )
    table, worst, labels, positions = distances(
        kept, data, reading, kept.explained_variance.values, n_drivers, fitted_only
    )
    (t2, q), labeller = table.T, Labeller(labels)
    fitted = is_fitted(kept, t2)
    limits = {"t2": t2_limit(kept, alpha, fitted), "q": q_limit(result, kept, q, alpha, fitted)}
    dim, flags = labeller.observation_dim, (t2 > limits["t2"], q > limits["q"])
    variables = {"t2": t2, "q": q, "t2_flag": flags[0], "q_flag": flags[1], "outlier": flags[0] | flags[1]}
    found = labeller.dataset({}, [dim], {"alpha": alpha, "n_components": count, "observation_dim": dim})
    found = facts.with_variables(found, {name: (dim, values) for name, values in variables.items()})
    for (name, limit), largest in zip(limits.items(), worst, strict=True):
        found = facts.with_variables(
            found, {f"{name}_limit": limit, **_drivers(name, limit, largest, found[dim], kept, positions)}
        )
    return found


class Measured(NamedTuple):
    table: Array  # T² and Q of each observation.
    worst: list[Largest]
    labels: Labels
    positions: Array  # Of the data's features in the result.


def distances(
    result: xr.Dataset,
    data: Any,
    reading: dict[str, Any],
    variances: Array,
    n_drivers: int = 0,
    fitted_only: bool = False,
) -> Measured:
    with meeting(result, data, reading, fitted_only=fitted_only) as (session, matrix, fit, *_):
        resources, table = session.engine.resources, np.empty((matrix.shape[0], 2))
        measurer = Measurer(fit.components, fit, "float64", np.float64, bool(matrix.sparsity))
        measure = Distances(measurer, fit.components, variances, _MOST_EXPLAINED, n_drivers)
        with Reader(matrix, session.engine) as reader:
            reader.follow(find_route(matrix, of_distances(matrix, resources, len(variances), PIECE), resources))
            worst = reader.write(measure, ArraySink(table), "Distances", cached=True).parts
            check_finite(table, reader, measurer)
    return Measured(table, worst, matrix.labels, fit.positions)


def _drivers(
    name: str, limit: float, largest: Largest, names: xr.DataArray, result: xr.Dataset, positions: Array
) -> dict:
    rows, features, shares = (part[largest.values > limit] for part in largest.details)
    dims = f"{name}_flagged", "driver"
    return {
        dims[0]: (dims[0], names.to_index()[rows].to_flat_index().to_numpy()),
        f"{name}_drivers": (dims, facts.feature_names(result, positions[features])),
        f"{name}_driver_shares": (dims, shares),
    }
