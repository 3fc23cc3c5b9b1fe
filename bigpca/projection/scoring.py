"""Scores of new observations."""

from typing import Any

import numpy as np
import xarray as xr

from bigpca.errors import BigPCAError
from bigpca.passes import Reader, check_gaps
from bigpca.passes.moments import summarise
from bigpca.passes.products import Scorer, lazy_scores, multiply
from bigpca.passes.sinks import ArraySink, Sink, ZarrSink
from bigpca.paths import PathLike, StorageOptions
from bigpca.planning import plan_projection, score_dtype
from bigpca.projection.meeting import Meeting, meeting
from bigpca.result import FORMAT, FORMAT_VERSION, Labeller, open_scores, writing
from bigpca.result.grids import unstacked
from bigpca.result.labelling import with_components

_NOT_READING = ("result", "data", "absent", "out", "overwrite")


def project(
    result: xr.Dataset,
    data: Any,
    absent: str = "raise",
    *,
    observation_dim: Any = None,
    transpose: bool | None = None,
    array: Any = None,
    header: bool | None = None,
    row_names: bool | None = None,
    observations: Any = None,
    metadata: Any = None,
    missing: str | None = None,
    allow_holes: bool = False,
    memory: str | int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    storage_options: StorageOptions = None,
) -> xr.DataArray:
    """Give new observations scores on a result's components, with the fitted steps, centre and scale.

    Features are matched by name, in any order, and extra ones are ignored. Where either side
    has no names, they are matched by position. No step drops an observation.

    Parameters
    ----------
    result : xarray.Dataset
        What :func:`bigpca.pca` or :func:`bigpca.open_result` returned.
    data : path or array
        Anything that :func:`bigpca.pca` takes, or a single observation.
    absent : {"raise", "mean", "zero", "lstsq"}
        For features that the data lacks: an error; the fitted mean; a raw value of zero; or the scores that best
        rebuild the other features.
    missing : {"raise", "drop", "mean", "impute"}, optional
        For NaN; by default as in the fit. Gaps are filled from what was fitted, so a row's scores depend on no other.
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
    reading = {name: value for name, value in locals().items() if name not in _NOT_READING}
    result = with_components(result, "components", "center", "scale")
    with meeting(result, data, reading, absent, out=out, overwrite=overwrite) as met:
        scores = score_rows(met, result)
    return scores if absent == "raise" else scores.assign_attrs(features_found=met.found, features_needed=met.needed)


def score_rows(met: Meeting, result: xr.Dataset, kind: type[Scorer] = Scorer) -> xr.DataArray:
    """What a scorer of some kind makes of each observation, with labels."""
    session, matrix, fit, *_ = met
    options, labeller, grid = session.options, Labeller(matrix.labels), session.observation_grid
    streams = options.out is not None and grid is None
    attrs = {"format": FORMAT, "format_version": FORMAT_VERSION, "observation_dim": labeller.observation_dim}
    labels = labeller.dataset({"component": result.component.values}, [labeller.observation_dim], attrs)
    shape, dtype = (matrix.shape[0], result.sizes["component"]), score_dtype(matrix.input_dtype)
    # float32 only where the fit has shown that it is enough.
    single = score_dtype(matrix.store.dtype) == np.float32 and not matrix.sparsity
    precision = result.attrs["precision"] if single else "float64"

    with Reader(matrix, session.engine) as reader:
        place, route = plan_projection(matrix, session.engine.resources, precision, shape[1], streams, options.lazy)
        reader.follow(route)
        scorer = kind(fit.components, fit, precision, dtype, bool(matrix.sparsity))
        if (out := options.out_path) is not None and streams:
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
    found = unstacked(labels.assign(scores=labeller.scores(scores)), grid)
    if out is not None:
        with writing(out, options.overwrite, matrix.paths, projection=True) as writer:
            writer.write(found)
    return found.scores


def _score(reader: Reader, scorer: Scorer, sink: Sink) -> None:
    check_finite(multiply(reader, scorer, sink, scorer.dtype, "Scores"), reader, scorer)


def check_finite(values: Any, reader: Reader, scorer: Scorer) -> None:
    """Say what is wrong with the data, if what a scorer made of it is not finite."""
    if not np.isfinite(values).all():
        check_gaps(summarise(reader)[0], reader.matrix.labels, masked=np.isnan(scorer.center))
        raise BigPCAError("The data is so large that its scores overflow. Give it in the units that were fitted.")
