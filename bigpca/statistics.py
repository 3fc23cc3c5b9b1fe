"""Statistics of the features, from one read of the data."""

from typing import Any

import numpy as np
import xarray as xr

from bigpca.errors import BigPCAError, counted
from bigpca.options import Options
from bigpca.passes import Session, check_gaps, moments_of, open_matrix
from bigpca.paths import StorageOptions, without_secrets
from bigpca.result import Labeller


def moments(
    data: Any,
    *,
    ddof: float = 1,
    observation_dim: str | int | None = None,
    transpose: bool = False,
    array: str | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    observations: Any = None,
    features: Any = None,
    allow_holes: bool = False,
    memory: str | int | None = None,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """The ``count``, ``mean``, ``std`` and ``variance`` of each feature, in bounded memory.

    The arguments are those of :func:`bigpca.pca`. A feature that is missing throughout has count 0.

    Examples
    --------
    >>> stats = moments(np.array([[1, 10], [3, 10]]))
    >>> stats["mean"].values, stats["variance"].values
    (array([ 2., 10.]), array([2., 0.]))
    """
    arguments = {name: value for name, value in locals().items() if name != "data"}
    with without_secrets(storage_options), Session(Options(**arguments)) as session:
        matrix = open_matrix(session, data)
        check_count(n := matrix.shape[0], ddof)
        summary = moments_of(matrix, session.engine)
    masked = check_gaps(summary, matrix.labels)
    variance = np.where(masked, np.nan, summary.m2 / (n - ddof))
    columns = {
        "count": np.where(masked, 0, n),
        "mean": np.where(masked, np.nan, summary.mean),
        "std": np.sqrt(variance),
        "variance": variance,
    }
    labeller = Labeller(matrix.labels, reserved=columns)
    variables = {name: labeller.per_feature(values) for name, values in columns.items()}
    return labeller.dataset(variables, labeller.feature_dims, {"n_observations": n, "ddof": ddof})


def check_count(n: int, ddof: float) -> None:
    if n <= ddof:
        raise BigPCAError(
            f"{counted(n, 'observation')} cannot give a variance with ddof={ddof}. Give more, or lower ddof."
        )
