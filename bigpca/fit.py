"""The pipeline: open, plan, solve, label, store."""

import inspect
import json
import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import xarray as xr

from bigpca.assembly import assemble
from bigpca.engine import blas_threads_for
from bigpca.options import Options
from bigpca.passes import (
    Reader,
    Session,
    check_gaps,
    moments_of,
    open_matrix,
    prepare,
    solve,
    steps_of,
)
from bigpca.passes.missing import Settled, settle
from bigpca.passes.resuming import open_checkpoint
from bigpca.passes.unknown_entries import plan_unknown, solve_unknown
from bigpca.paths import PathLike, StorageOptions, without_secrets
from bigpca.planning import Plan, Planner
from bigpca.result import Labeller, check_output, open_scores, writing
from bigpca.result.grids import unstacked, with_maps
from bigpca.result.labelling import UNITS
from bigpca.result.steps import reserved_names
from bigpca.result.storage import ResultWriter
from bigpca.steps import Step
from bigpca.steps.chain import GapError

_GAPS = {
    "drop": "Leave out the observations with gaps",
    "drop_features": "Leave out the features with gaps",
    "mean": "Fill gaps with the features' means",
    "impute": "Impute gaps, in some tens of rounds, each a fit, which read the data again unless it is kept",
}


def pca(
    data: Any,
    n_components: int | float | None = None,
    *,
    center: bool = True,
    scale: bool | str = False,
    ddof: float = 1,
    steps: Sequence[Step] = (),
    clip: float | None = None,
    observation_dim: str | int | Sequence[str] | None = None,
    transpose: bool = False,
    array: str | Sequence[str] | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    observations: Any = None,
    features: Any = None,
    metadata: Any = None,
    weights: Any = None,
    feature_weights: Any = None,
    missing: str = "raise",
    unstored: str = "zero",
    allow_holes: bool = False,
    solver: str = "auto",
    tol: float = 1e-6,
    seed: int = 0,
    memory: str | int | None = None,
    scores: bool = True,
    out: PathLike | None = None,
    overwrite: bool = False,
    checkpoint: PathLike | None = None,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Exact principal component analysis, in bounded memory.

    An active ``distributed.Client`` does the work if there is one; otherwise Dask's threads do.

    Parameters
    ----------
    data : path, AnnData, DataArray, Dataset, DataFrame, NumPy, SciPy sparse, Dask or Zarr array, or a list
        A path may name a Zarr store (or a zip of one), a 10x folder, or an ``.h5ad``, 10x HDF5, Matrix Market, netCDF,
        HDF5, ``.npy``, CSV, TSV, Excel, Parquet, GCT, GEO or PLINK file. A list, a dict by name, or a pattern with
        ``*`` is stacked, with its features matched by name.
    n_components : int, float or None
        A count, a share of the variance between 0 and 1, or None for all.
    center : bool
        Subtract each feature's mean. Without it, this is a truncated SVD.
    scale : bool or "binomial"
        Divide each feature by its standard deviation, for the PCA of the correlations; or allele counts by
        ``sqrt(2 f (1 - f))``, for the allele frequency ``f``.
    ddof : float
        Variances divide by ``n - ddof``.
    steps : list of Step
        Preprocessing from :mod:`bigpca.steps`, in order, before centring and scaling.
    clip : float, optional
        Bound the centred and scaled values on both sides. They are then centred again, as in scanpy.
    observation_dim : str, int or list of str, optional
        The observations' dimensions, or axis number; by default the first. All others are features.
    transpose : bool
        The table has features as rows, as gene-expression tables do.
    array : str or list of str, optional
        Which array of a store or file, or which sheet; in AnnData, a layer or ``"raw"``. Several variables are fitted
        together, as all those of a ``Dataset`` are by default.
    header, row_names : bool, optional
        Whether a text table's first row and first column are names. By default, the file shows it.
    observations, features : optional
        A subset: names, a boolean mask, or the name of a boolean annotation. It keeps the data's order.
    metadata : path or DataFrame, optional
        A sample sheet, whose rows are joined to the observations by name.
    weights, feature_weights : optional
        They weigh squares. Give an array, a Series or DataArray with the data's labels, or the name of an annotation;
        for features also ``"coslat"``. Observations of weight zero are left out.
    missing : {"raise", "drop", "drop_features", "mean", "impute"}
        What to do with NaN, before any step. ``"impute"`` is regularised iterative PCA with ``n_components``.
    unstored : {"zero", "missing"}
        What a sparse matrix's other entries are. ``"missing"`` needs ``missing="impute"``.
    allow_holes : bool
        Read every absent Zarr chunk as the fill value, even where the other chunks suggest that it was lost.
    solver : {"auto", "gram", "tsqr", "krylov"}
        ``"auto"`` starts with the one that should be fastest, and moves to a more accurate method
        for as long as its error is over ``tol``.
    tol : float
        The relative error allowed in each explained variance.
    seed : int
        For the vectors that Krylov starts from.
    memory : str or int, optional
        The most that the call may add to each process, such as ``"4GB"``.
        By default, half of what the machine, control group, Slurm job or worker has.
    scores : bool
        Compute the scores. Without ``out``, they stay lazy if they do not fit in ``memory``.
    out : path, optional
        Write the result to this Zarr store, streaming the scores.
    overwrite : bool
        Replace an earlier result at ``out``. Nothing else is ever replaced.
    checkpoint : path, optional
        A folder in which progress is saved. The same call resumes from it, and removes it on success.
    progress : bool, optional
        Show progress bars; by default for long work on a terminal or in a notebook.
    storage_options : dict, optional
        For the file system behind any URL among ``data``, ``metadata``, ``out`` and ``checkpoint``.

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

    Only metadata and labels are read, except that text files are parsed, and a Dask array computes
    its chunks' lengths if they are unknown, and three blocks if it is large and sparse.
    A job that cannot fit raises here.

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
    steps = steps_of(options)
    with without_secrets(options.storage_options), Session(options, forecast=True) as session:
        matrix = open_matrix(session, data)
        if options.out_path is not None:
            check_output(options.out_path, options.overwrite, matrix.paths)
        settled = settle(session, matrix, steps)
        prepared = prepare(session, settled.filled, steps)
        unknown = options.unstored == "missing"
        planner = Planner(
            prepared.matrix, replace(options, solver="krylov") if unknown else options, session.engine.resources
        )
        plan = planner.first(planner.methods())
        if unknown:
            scores, route = plan_unknown(session, matrix)
            plan = replace(
                plan, scores=scores, route=route, usage=route.usage, reason="after the last round of imputing"
            )
    counts_gaps = options.missing != "raise"
    reads = counts_gaps + prepared.reads + (0 if prepared.copied else plan.reads)
    return replace(
        plan,
        reads=reads if settled.given.store is matrix.store else 1,
        usage=plan.usage.max(session.usage),
        steps=(*([_GAPS[options.missing]] if counts_gaps else []), *map(str, steps)),
        input_shape=matrix.shape,
        matrix_bytes=matrix.store.nbytes,
        sparse=bool(matrix.sparsity),
    )


def fit(data: Any, options: Options) -> xr.Dataset:
    steps = steps_of(options)
    with without_secrets(options.storage_options), Session(options) as session:
        matrix, out, engine = open_matrix(session, data), options.out_path, session.engine
        with nullcontext() if out is None else writing(out, options.overwrite, matrix.paths) as writer:
            engine.check_seen([] if writer is None else [writer.folder.parent])
            if options.checkpoint is not None:
                engine.checkpoint = open_checkpoint(matrix, session.tokens, steps, options)
            if session.observation_grid is not None:  # The scores are stored once they have their dimensions again.
                session.options = replace(session.options, out=None)
            settled = settle(session, matrix, steps)
            try:
                result = _fit(session, settled, steps, writer)
            except GapError:  # Steps take no NaN. Either this names it, or only masked features have any.
                whole = settled.given.narrowed(
                    features=~check_gaps(moments_of(settled.filled, engine), settled.given.labels)
                )
                result = _fit(session, Settled(whole, whole), steps, writer)
            result = with_maps(unstacked(result, session.observation_grid))
            result.attrs |= {UNITS: json.dumps(session.units)} if session.units else {}
            if writer is not None:
                writer.write(result)
        if engine.checkpoint is not None:
            engine.checkpoint.remove()
        if "scores" in result and result.scores.chunks:
            session.release()
        return result.assign(scores=open_scores(out)) if out and options.scores and "scores" not in result else result


def _fit(session: Session, settled: Settled, steps: Sequence[Step], writer: ResultWriter | None) -> xr.Dataset:
    given, filled, model, census = settled
    prepared = prepare(session, filled, steps)
    matrix, labeller = (
        prepared.matrix,
        Labeller(prepared.matrix.labels, reserved_names(prepared.applied, bool(model or census))),
    )
    store = None if writer is None or session.options.out is None else partial(writer.scores, labeller.observation_dim)
    if census is not None:
        model, solution = solve_unknown(session, matrix, census, store)
    else:
        with Reader(matrix, session.engine) as reader, blas_threads_for(math.prod(matrix.shape)):
            solution = solve(reader, Planner(matrix, session.options, session.engine.resources), store)
    applied = [*([] if model is None else [model.record()]), *prepared.applied]
    return assemble(solution, given, prepared._replace(applied=applied), labeller, session.options)
