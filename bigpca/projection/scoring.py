"""Scores of new observations."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.options import Options
from bigpca.passes import Reader, check_gaps, open_data
from bigpca.passes.moments import summarise
from bigpca.passes.products import Scorer, lazy_scores, multiply
from bigpca.passes.sinks import ArraySink, Sink, ZarrSink
from bigpca.paths import PathLike
from bigpca.planning import plan_projection, score_dtype
from bigpca.projection.matching import match
from bigpca.result import FORMAT, FORMAT_VERSION, Labeller, check_result, open_scores, writing


def project(
    result: xr.Dataset,
    data: Any,
    *,
    observation_dim: str | int | None = None,
    transpose: bool | None = None,
    array: str | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    observations: Any = None,
    memory: str | int | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
) -> xr.DataArray:
    """Give new observations scores on a result's components, with the fitted centre and scale.

    Features are matched by name, in any order, and extra ones are ignored. Where either side
    has no names, they are matched by position.

    Parameters
    ----------
    result : xarray.Dataset
        What :func:`bigpca.pca` or :func:`bigpca.open_result` returned.
    data : path or array
        Anything that :func:`bigpca.pca` takes, or a single observation.
    observation_dim, transpose : optional
        By default, the data lies as it did in the fit, unless its names show that it is turned.
    array, header, row_names, observations, memory, out, overwrite, progress : optional
        As in :func:`bigpca.pca`.

    Returns
    -------
    xarray.DataArray
        Scores with the new data's labels; lazy if they are in ``out``, or do not fit in ``memory``.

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
    options = Options(
        array=array, header=header, row_names=row_names, memory=memory, overwrite=overwrite, progress=progress
    )
    source, engine = open_data(_with_observation_dim(data, result), options)
    axis = (
        None if observation_dim is None and transpose is None else source.observation_axis(observation_dim, transpose)
    )
    matrix, places = match(result, source, axis, observations)
    labeller = Labeller(matrix.labels)
    attrs = {"format": FORMAT, "format_version": FORMAT_VERSION, "observation_dim": labeller.observation_dim}
    labels = labeller.dataset({"component": result.component.values}, [labeller.observation_dim], attrs)
    shape = matrix.shape[0], result.sizes["component"]
    dtype = score_dtype(matrix.store.dtype)
    # float32 only where the fit has shown that it is enough.
    precision = result.attrs["precision"] if dtype == np.float32 else "float64"

    with Reader(matrix, engine) as reader:
        place, route = plan_projection(matrix, engine.resources, precision, shape[1], saved=out is not None)
        reader.follow(route)
        scorer = _scorer(result, places, precision, dtype)
        if out is not None:
            with writing(out, overwrite, matrix.paths, projection=True) as writer:
                _score(reader, scorer, ZarrSink(writer.scores(labeller.observation_dim, shape, scorer.dtype)))
                writer.write(labels)
            return labels.assign(scores=open_scores(out)).scores
        if place == "lazy":
            scores = lazy_scores(reader, scorer)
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


def _scorer(result: xr.Dataset, places: Array, precision: str, dtype: Any) -> Scorer:
    dims = result.center.dims
    center, scale = (result[name].transpose(*dims).values.ravel()[places] for name in ("center", "scale"))
    components = result.components.transpose(*dims, "component").values.reshape(-1, result.sizes["component"])
    return Scorer.of(components[places], center, scale, precision, dtype)


def _score(reader: Reader, scorer: Scorer, sink: Sink) -> None:
    if not np.isfinite(multiply(reader, scorer.score, sink, scorer.dtype, "Scores")).all():
        check_gaps(summarise(reader)[0], reader.matrix.labels, masked=np.isnan(scorer.center))
        raise BigPCAError("The data is so large that its scores overflow. Give it in the units that were fitted.")
