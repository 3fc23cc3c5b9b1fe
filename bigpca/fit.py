"""The pipeline: open, plan, solve, label, store."""

import inspect
import json
import math
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bigpca.engine import blas_threads_for
from bigpca.errors import counted, listing, warn
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.passes import Reader, Solution, open_matrix, solve
from bigpca.paths import PathLike
from bigpca.planning import Plan, Planner
from bigpca.result import FORMAT, FORMAT_VERSION, Labeller, check_output, open_scores, writing


def pca(
    data: Any,
    n_components: int | float | None = None,
    *,
    center: bool = True,
    scale: bool = False,
    ddof: float = 1,
    observation_dim: str | int | None = None,
    transpose: bool = False,
    array: str | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    observations: Any = None,
    features: Any = None,
    solver: str = "auto",
    tol: float = 1e-6,
    memory: str | int | None = None,
    scores: bool = True,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> xr.Dataset:
    """Exact principal component analysis, in bounded memory.

    An active ``distributed.Client`` does the work if there is one; otherwise Dask's threads do.

    Parameters
    ----------
    data : path, DataArray, Dataset, DataFrame, or NumPy, Dask or Zarr array
        A path may name a Zarr store (or a zip of one), or a netCDF, HDF5, ``.npy``, CSV or TSV file.
    n_components : int, float or None
        A count, a share of the variance between 0 and 1, or None for all.
    center : bool
        Subtract each feature's mean. Without it, this is a truncated SVD.
    scale : bool
        Divide each feature by its standard deviation, for the PCA of the correlations.
    ddof : float
        Variances divide by ``n - ddof``.
    observation_dim : str or int, optional
        The dimension, or axis number, of the observations; by default the first. All others are features.
    transpose : bool
        The table has features as rows, as gene-expression tables do.
    array : str, optional
        Which array to use, where a store, file or dataset holds several.
    header, row_names : bool, optional
        Whether a text table's first row and first column are names. By default, the file shows it.
    observations, features : optional
        A subset: names, a boolean mask, or the name of a boolean annotation. It keeps the data's order.
    solver : {"auto", "gram", "tsqr"}
        ``"auto"`` moves to a more accurate method for as long as its error is over ``tol``.
    tol : float
        The relative error allowed in each explained variance.
    memory : str or int, optional
        The most that the call may add to each process, such as ``"4GB"``.
        By default, half of what the machine, control group, Slurm job or worker has.
    scores : bool
        Compute the scores. Without ``out``, they stay lazy if they do not fit in ``memory``.
    out : path, optional
        Write the result to this Zarr store, streaming the scores.
    overwrite : bool
        Replace an earlier result at ``out``. Nothing else is ever replaced.
    progress : bool, optional
        Show progress bars; by default for long work on a terminal or in a notebook.

    Returns
    -------
    xarray.Dataset
        ``components``, ``scores``, ``explained_variance``, ``explained_variance_ratio``, ``singular_values``,
        ``relative_error``, ``center``, ``scale``, ``feature_variance`` and ``total_variance``, with the data's labels.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"height": [1, -1, 1, -1], "weight": [2, 2, -2, -2]}, index=list("abcd"))
    >>> result = pca(table, 2)
    >>> result.explained_variance_ratio.values.round(2)
    array([0.8, 0.2])
    >>> float(result.scores.sel(observation="c", component=1))
    -2.0
    """
    options = dict(locals())
    return fit(options.pop("data"), Options(**options))


def plan(data: Any, n_components: int | float | None = None, **options: Any) -> Plan:
    """Say how :func:`pca` would run with the same arguments: its solver and why, its reads, its peak memory.

    Only metadata and labels are read, except that a text table is parsed, and the lengths of
    a Dask array's chunks are computed if they are unknown. A job that cannot fit raises here.

    Examples
    --------
    >>> import dask.array as da
    >>> result = plan(da.zeros((10_000_000, 500), chunks=(10_000, 500)), 10, memory="2GB")
    >>> result.solver, result.reads, result.peak <= result.memory
    ('gram', 2, True)
    """
    inspect.signature(pca).bind(data, n_components, **options)  # A TypeError for what pca does not take.
    return make_plan(data, Options(n_components, **options))


def make_plan(data: Any, options: Options) -> Plan:
    matrix, engine = open_matrix(data, options)
    planner = Planner(matrix, options, engine.resources)
    if options.out is not None:
        check_output(options.out, options.overwrite, matrix.paths)
    return planner.first(planner.methods())


def fit(data: Any, options: Options) -> xr.Dataset:
    matrix, engine = open_matrix(data, options)
    planner, labeller = Planner(matrix, options, engine.resources), Labeller(matrix.labels)
    with Reader(matrix, engine) as reader, blas_threads_for(math.prod(matrix.shape)):
        if options.out is None:
            return _result(solve(reader, planner, None), matrix, labeller, options)
        with writing(options.out, options.overwrite, matrix.paths) as writer:
            solution = solve(reader, planner, partial(writer.scores, labeller.observation_dim))
            writer.write(result := _result(solution, matrix, labeller, options))
    return result.assign(scores=open_scores(options.out)) if options.scores and "scores" not in result else result


def _result(solution: Solution, matrix: Matrix, labeller: Labeller, options: Options) -> xr.Dataset:
    _tell_user(solution, matrix, options)
    features, squares, divisor = solution.features, solution.squares, matrix.shape[0] - options.ddof
    solution.components[features.masked] = np.nan
    variables = {
        "components": labeller.per_feature(solution.components),
        **({} if solution.scores is None else {"scores": labeller.scores(solution.scores)}),
        "explained_variance": ("component", squares / divisor),
        "explained_variance_ratio": ("component", squares / features.total),
        "singular_values": ("component", np.sqrt(squares)),
        "relative_error": ("component", solution.relative_error),
        "center": labeller.per_feature(features.center),
        "scale": labeller.per_feature(features.scale),
        "feature_variance": labeller.per_feature(features.variance),
        "total_variance": features.total / divisor,
        "component": np.arange(1, len(squares) + 1),
    }
    attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "solver": solution.method.solver.name,
        "precision": solution.method.precision,
        "n_observations": matrix.shape[0],
        "observation_dim": labeller.observation_dim,
        "observation_axis": matrix.observations.axes[0],
        "options": json.dumps(options.recorded()),
    }
    dims = [*labeller.feature_dims, *([labeller.observation_dim] if options.scores else [])]
    result = labeller.dataset(variables, dims, attrs)
    result.encoding["inputs"] = matrix.paths  # So that saving the result will not replace it.
    return result


def _tell_user(solution: Solution, matrix: Matrix, options: Options) -> None:
    constant = np.flatnonzero(solution.features.variance == 0)
    if options.scale and len(constant):
        names = listing([matrix.labels.feature_name(position) for position in constant[:8]], len(constant))
        warn(f"{counted(len(constant), 'constant feature')} cannot be scaled, and got zero loadings: {names}.")
    if solution.method.solver.name != "tsqr" and (worst := solution.relative_error.max()) > options.tol:
        warn(
            f"solver={options.solver!r} gives the smallest variances with a relative error of up to {worst:.0e}, "
            f'which is over tol={options.tol:g}. Use solver="auto".'
        )
