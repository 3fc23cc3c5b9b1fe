"""The start of every call that takes both a result and data: open the data, match its features, replay the steps."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix import POSITIONS, Labels, Matrix
from bigpca.matrix.subset import in_order_of, positions_of
from bigpca.options import Options
from bigpca.passes import Session, check_gaps, moments_of
from bigpca.passes.opening import annotated_matrix, open_data
from bigpca.paths import without_secrets
from bigpca.projection.gaps import without_gaps
from bigpca.projection.matching import match
from bigpca.projection.replaying import ABSENT, Fit, needed_features, replayed
from bigpca.result import check_result
from bigpca.result.grids import OBSERVATION_DIMS
from bigpca.result.labelling import UNITS, WEIGHTS, recorded_options
from bigpca.result.steps import Replay, stored_steps
from bigpca.steps.chain import GapError


class Meeting(NamedTuple):
    """The data after the steps, with the fit's row for each of its features. It had ``found`` of those ``needed``."""

    session: Session
    matrix: Matrix
    fit: Fit
    found: int
    needed: int


@contextmanager
def meeting(
    result: xr.Dataset,
    data: Any,
    reading: dict[str, Any],
    absent: str = "raise",
    fitted_only: bool = False,
    stepped: bool = True,
    **output: Any,
) -> Iterator[Meeting]:
    """``reading`` has those arguments of :func:`bigpca.project` that say how to read the data.

    Unless it is to be ``stepped``, the data only has its gaps filled.
    """
    check_result(result, "components", "center", "scale")
    if absent not in ABSENT:
        raise BigPCAError(f"absent={absent!r} is not valid. Give one of {listing(ABSENT)}.")
    told = reading.get("observation_dim") is not None or reading.get("transpose") is not None
    fitted, reading = recorded_options(result), dict(reading)
    missing = reading.pop("missing", None) or fitted["missing"]
    dims = json.loads(result.attrs.get(OBSERVATION_DIMS, "[]")) or [result.attrs["observation_dim"]]
    unstored = fitted["unstored"] if missing == "impute" else "zero"
    options = Options.of_reading(
        reading, **output, fitted_array=fitted["array"], fitted_dims=dims, missing=missing, unstored=unstored
    )
    if options.features is not None:
        raise TypeError("features= is not an argument here: the result says which features are read.")
    replay = stored_steps(result) or Replay([], result.center, np.arange(result.center.size))
    needed = needed_features(replay, result.center.values.ravel())
    options = replace(options, fitted_features=replay.inputs)
    with without_secrets(options.storage_options), Session(options) as session:
        source = open_data(session, _with_observation_dim(data, result))
        compare_units(json.loads(result.attrs.get(UNITS, "[]")), session.units)
        options, axis = session.options, source.fixed_axis
        if told and axis is None:
            axis = source.observation_axis(options.observation_dim, options.transpose)
        usual = int(result.attrs["observation_axis"])
        axis, places = match(replay.inputs, usual, source, axis, needed, absent)
        given, present = annotated_matrix(session, source, axis, options.observations, places >= 0), places[places >= 0]
        given = given.narrowed(places_in(result, given.labels, given.shape[0]) >= 0) if fitted_only else given
        given, found = without_gaps(session, given, present, needed, result, replay), int(needed[present].sum())
        filling = absent if found < needed.sum() else "raise"
        fit = Fit.of(result, WEIGHTS if WEIGHTS in result and filling != "lstsq" else "components")
        try:
            matrix, fit = replayed(session, given, present, replay, fit, filling) if stepped else (given, fit)
            yield Meeting(session, matrix, fit.least_squares() if filling == "lstsq" else fit, found, int(needed.sum()))
        except GapError:
            read = replay.applied[0].seen if replay.applied else needed
            check_gaps(moments_of(given, session.engine), given.labels, masked=~read[present])
            raise


def compare_units(fitted: list[str], given: list[str]) -> None:
    if fitted and given and set(fitted) != set(given):
        warn(f"The data is in {listing(given)}, and the result was fitted in {listing(fitted)}. Convert it to that.")


def places_in(result: xr.Dataset, labels: Labels, n: int) -> Array:
    """Where each of the data's observations is among the result's, or -1. All of the result's must be there."""
    dim = next((d for d in result.scores.dims if d != "component"), "") if "scores" in result else ""
    count = result.sizes.get(dim, result.attrs.get("n_observations", 0))
    ours, theirs = result.indexes.get(dim), labels.coords.indexes.get(labels.observation_dim)
    theirs = theirs if ours is None else in_order_of(ours.names, theirs)
    if n == count and (ours is None or theirs is None or ours.equals(theirs)):
        return np.arange(n)
    if ours is not None and theirs is None and result[dim].attrs.get(POSITIONS) == n:
        theirs = pd.RangeIndex(n)
    if ours is not None and theirs is not None and ours.is_unique:
        places = positions_of(theirs, ours)
        if (places >= 0).sum() == count:
            return places
    raise BigPCAError(
        f"The result has {counted(count, 'observation')}, which cannot be told among the data's "
        f"{n:,}. Give the data that was fitted, and name any subset of it with observations=."
    )


def _with_observation_dim(data: Any, result: xr.Dataset) -> Any:
    """A single observation may come without its dimension."""
    if isinstance(data, pd.Series):
        return data.to_frame().T
    dim = result.attrs["observation_dim"]
    if isinstance(data, xr.DataArray) and data.ndim == result.center.ndim and dim not in data.dims:
        return data.expand_dims(dim, result.attrs["observation_axis"])
    if isinstance(data, xr.Dataset) and dim in data.coords and not data[dim].ndim:
        return data.expand_dims(dim)
    if isinstance(data, np.ndarray) and data.ndim == result.center.ndim:
        return np.expand_dims(data, result.attrs["observation_axis"])
    return data
