"""Scores of new observations."""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.errors import BigPCAError, listing
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.passes import Reader, Session, check_gaps, moments_of
from bigpca.passes.moments import summarise
from bigpca.passes.opening import annotated_matrix, is_list, open_data
from bigpca.passes.products import Scorer, lazy_scores, multiply
from bigpca.passes.sinks import ArraySink, Sink, ZarrSink
from bigpca.paths import PathLike, StorageOptions, without_secrets
from bigpca.planning import plan_projection, score_dtype
from bigpca.projection.matching import match
from bigpca.projection.replaying import ABSENT, Fit, needed_features, replayed
from bigpca.result import FORMAT, FORMAT_VERSION, Labeller, check_result, open_scores, writing
from bigpca.result.steps import Replay, stored_steps
from bigpca.steps.chain import GapError


def project(
    result: xr.Dataset,
    data: Any,
    absent: str = "raise",
    *,
    observation_dim: str | int | None = None,
    transpose: bool | None = None,
    array: str | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    observations: Any = None,
    metadata: Any = None,
    allow_holes: bool = False,
    memory: str | int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.DataArray:
    """Give new observations scores on a result's components, with the fitted steps, centre and scale.

    Features are matched by name, in any order, and extra ones are ignored. Where either side
    has no names, they are matched by position. No observation is dropped.

    Parameters
    ----------
    result : xarray.Dataset
        What :func:`bigpca.pca` or :func:`bigpca.open_result` returned.
    data : path or array
        Anything that :func:`bigpca.pca` takes, or a single observation.
    absent : {"raise", "mean", "zero", "lstsq"}
        For features that the data lacks: an error; the fitted mean; a raw value of zero; or the scores that best
        rebuild the other features.
    observation_dim, transpose : optional
        By default, the data lies as it did in the fit, unless its names show that it is turned.
    array, header, row_names, observations, metadata, allow_holes : optional
        As in :func:`bigpca.pca`. Of an AnnData, the layer that was fitted is read if it has one of that name.
    memory, out, overwrite, progress, storage_options : optional
        As in :func:`bigpca.pca`.

    Returns
    -------
    xarray.DataArray
        Scores with the new data's labels; lazy if they are in ``out``, or do not fit in ``memory``.
        With ``absent``, the attributes ``features_found`` and ``features_needed`` give the overlap.

    Examples
    --------
    >>> import pandas as pd, bigpca
    >>> result = bigpca.pca(pd.DataFrame({"a": [0, 2, 4], "b": [1, 1, 1]}), 1)
    >>> project(result, pd.DataFrame({"b": [1], "a": [7]}, index=["new"])).sel(observation="new").values
    array([5.])
    """
    check_result(result, "components", "center", "scale")
    result = (
        result if "component" in result.dims else result.assign(components=result.components.expand_dims("component"))
    )
    if absent not in ABSENT:
        raise BigPCAError(f"absent={absent!r} is not valid. Give one of {listing(ABSENT)}.")
    options = Options(
        observation_dim=observation_dim,
        transpose=bool(transpose),
        array=array,
        fitted_array=json.loads(result.attrs.get("options", "{}")).get("array"),
        header=header,
        row_names=row_names,
        metadata=metadata,
        allow_holes=allow_holes,
        storage_options=storage_options,
        memory=memory,
        out=out,
        overwrite=overwrite,
        progress=progress,
    )
    fit = Fit.of(result)
    replay = stored_steps(result) or Replay([], result.center, np.arange(result.center.size))
    needed = needed_features(replay, fit)
    with without_secrets(storage_options), Session(options) as session:
        source = open_data(session, _with_observation_dim(data, result))
        told = observation_dim is not None or transpose is not None
        axis = 0 if is_list(data) else source.observation_axis(observation_dim, transpose) if told else None
        axis, places = match(replay.inputs, int(result.attrs["observation_axis"]), source, axis, needed, absent)
        given, present = annotated_matrix(session, source, axis, observations, places >= 0), places[places >= 0]
        found = int(needed[present].sum())
        filling = absent if found < needed.sum() else "raise"
        try:
            matrix, fit = replayed(session, given, present, replay, fit, filling)
            scores = _scores(session, matrix, fit.least_squares() if filling == "lstsq" else fit, result)
        except GapError:
            read = replay.applied[0].seen if replay.applied else needed
            check_gaps(moments_of(given, session.engine), given.labels, masked=~read[present])
            raise
    return scores if absent == "raise" else scores.assign_attrs(features_found=found, features_needed=int(needed.sum()))


def _scores(session: Session, matrix: Matrix, fit: Fit, result: xr.Dataset) -> xr.DataArray:
    options, labeller = session.options, Labeller(matrix.labels)
    attrs = {"format": FORMAT, "format_version": FORMAT_VERSION, "observation_dim": labeller.observation_dim}
    labels = labeller.dataset({"component": result.component.values}, [labeller.observation_dim], attrs)
    shape, dtype = (matrix.shape[0], result.sizes["component"]), score_dtype(matrix.input_dtype)
    # float32 only where the fit has shown that it is enough.
    single = score_dtype(matrix.store.dtype) == np.float32 and not matrix.sparsity
    precision = result.attrs["precision"] if single else "float64"

    with Reader(matrix, session.engine) as reader:
        place, route = plan_projection(matrix, session.engine.resources, precision, shape[1], options.out is not None)
        reader.follow(route)
        scorer = Scorer(fit.components, fit, precision, dtype, bool(matrix.sparsity))
        if (out := options.out_path) is not None:
            with writing(out, options.overwrite, matrix.paths, projection=True) as writer:
                session.engine.check_seen([writer.folder.parent])
                _score(reader, scorer, ZarrSink(writer.scores(labeller.observation_dim, shape, scorer.dtype)))
                writer.write(labels)
            return labels.assign(scores=open_scores(out)).scores
        if place == "lazy":
            scores = lazy_scores(reader, scorer)
            session.release()
        else:
            _score(reader, scorer, ArraySink(scores := np.empty(shape, scorer.dtype)))
    return labels.assign(scores=labeller.scores(scores)).scores


def _with_observation_dim(data: Any, result: xr.Dataset) -> Any:
    """A single observation may come without its dimension."""
    if isinstance(data, pd.Series):
        return data.to_frame().T
    dim = result.attrs["observation_dim"]
    if isinstance(data, xr.DataArray) and data.ndim == result.center.ndim and dim not in data.dims:
        return data.expand_dims(dim, result.attrs["observation_axis"])
    if isinstance(data, np.ndarray) and data.ndim == result.center.ndim:
        return np.expand_dims(data, result.attrs["observation_axis"])
    return data


def _score(reader: Reader, scorer: Scorer, sink: Sink) -> None:
    if not np.isfinite(multiply(reader, scorer.score, sink, scorer.dtype, "Scores")).all():
        check_gaps(summarise(reader)[0], reader.matrix.labels, masked=np.isnan(scorer.center))
        raise BigPCAError("The data is so large that its scores overflow. Give it in the units that were fitted.")
