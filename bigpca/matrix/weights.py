"""Weights become coordinates, and so follow every subset, filter and step to the result."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing
from bigpca.matrix.annotations import free_name
from bigpca.matrix.arrange import Source
from bigpca.matrix.subset import aligned, along_levels, by_label
from bigpca.matrix.view import Labels, Matrix

WEIGHT, FEATURE_WEIGHT = "observation_weight", "feature_weight"
VARIABLE = "variable"  # The coordinate that says which variable of a dataset a feature is from.
_NORTH = ("degrees_north", "degree_north", "degrees_n", "degree_n")


def with_weights(source: Source, axis: int, of_observations: Any, of_features: Any) -> Source:
    if source.is_table and isinstance(of_observations, str) and of_observations not in source.coords and axis == 0:
        source = _with_column_as_annotation(source, of_observations)
    sizes, coords = dict(zip(source.dims, source.store.shape, strict=True)), source.coords
    rows = {source.dims[axis]: sizes.pop(source.dims[axis])}
    for name, argument, given, side in (
        (WEIGHT, "weights", of_observations, rows),
        (FEATURE_WEIGHT, "feature_weights", of_features, sizes),
    ):
        if given is not None:
            if source.usual is not None and source.dims[1] in side and _is_bare(given, source.usual.sum()):
                given = np.append(given, np.nan)[np.where(source.usual, source.usual.cumsum() - 1, -1)]
            variable = _variable(given, argument, side, coords)
            coords = coords.rename({name: free_name(name, coords)}) if name in coords.variables else coords
            coords = coords.assign_coords({name: variable})
    return replace(source, coords=coords)


def checked_weights(matrix: Matrix, of_observations: bool, of_features: bool) -> Matrix:
    """Only the subset's weights count. Observations that have none are left out."""
    labels = matrix.labels
    for argument, values, name_of in (
        ("weights", labels.coords[WEIGHT].values if of_observations else None, labels.observation_name),
        ("feature_weights", feature_weights(labels) if of_features else None, labels.feature_name),
    ):
        if values is not None and len(wrong := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
            raise BigPCAError(
                f"{argument}= has {values[wrong[0]]} for {name_of(int(wrong[0]))}. Give finite weights from zero up, "
                "or leave that one out."
            )
        if values is not None and not values.any():
            raise BigPCAError(f"{argument}= is zero throughout. Give some weight to two or more.")
    return matrix.narrowed(labels.coords[WEIGHT].values > 0) if of_observations else matrix


def observation_weights(coords: Any) -> Array:
    """With a mean of one."""
    values = coords[WEIGHT].values / np.nanmax(coords[WEIGHT].values)
    return values / np.nanmean(values)


def efficiency(weights: Array) -> float:
    """The share of some observations that is left when their unequal weights are allowed for (Kish)."""
    return float(np.nanmean(weights) ** 2 / np.nanmean(weights**2))


def feature_weights(labels: Labels) -> Array:
    values = labels.coords.variables[FEATURE_WEIGHT].set_dims(labels.feature_sizes).values.ravel()  # type: ignore[arg-type]
    return values if labels.cells is None else values[labels.cells]


def _with_column_as_annotation(source: Source, name: str) -> Source:
    named = np.asarray(source.coords.indexes[source.dims[1]] == name)
    if named.sum() != 1:
        return source
    column = slice(at := int(named.argmax()), at + 1)
    values = np.array(source.store.read((slice(0, source.store.shape[0]), column))).ravel()
    usual = ~named if source.usual is None else source.usual & ~named
    return replace(source, coords=source.coords.assign_coords({name: (source.dims[0], values)}), usual=usual)


def _is_bare(given: Any, length: int) -> bool:
    """Such weights of a table's columns are for its numbers alone."""
    return isinstance(given, list | tuple | np.ndarray) and np.shape(given) == (length,)


def _variable(given: Any, argument: str, sizes: dict[str, int], coords: xr.Dataset) -> xr.Variable:
    along = {str(name): v for name, v in coords.coords.items() if v.dims and set(v.dims) <= set(sizes)}
    if isinstance(given, str):
        if given not in along and given != "coslat":
            others = listing([name for name in along if name not in sizes], most=20) or "none"
            raise BigPCAError(
                f"{argument}={given!r} is not an annotation; those are {others}. "
                "Correct the name, add it with metadata=, or give the weights themselves."
            )
        given = along[given] if given in along else _coslat(along)
    given = pd.Series(given) if isinstance(given, Mapping) else along_levels(given, argument, sizes, coords)
    try:
        if isinstance(given, pd.Series) and VARIABLE in along and given.index.isin(along[VARIABLE].values).any():
            given = along[VARIABLE].copy(data=given.reindex(along[VARIABLE].values).to_numpy(np.float64))
        if isinstance(given, pd.Series) and len(sizes) == 1:
            given = by_label(given, given.to_numpy(np.float64, na_value=np.nan), next(iter(sizes)), coords)
        if isinstance(given, xr.DataArray) and set(given.dims) <= set(sizes):
            sizes = {dim: size for dim, size in sizes.items() if dim in given.dims}
            given = aligned(given, argument, sizes, coords)
        values = np.asarray(given, np.float64)
    except BigPCAError:
        raise
    except (ValueError, TypeError) as error:
        raise BigPCAError(f"{argument}= does not hold numbers: {error}. Give a number for each.") from error
    if values.shape != tuple(sizes.values()):
        raise BigPCAError(
            f"{argument}= has shape {values.shape}, and the data has {tuple(sizes.values())} there, before any subset. "
            "Give a weight for each, or a DataArray or Series with the data's labels."
        )
    return xr.Variable(tuple(sizes), values)


def _coslat(coordinates: Mapping[str, xr.DataArray]) -> xr.DataArray:
    """Variables on grids of their own each bring a latitude, which is NaN for the others."""
    found = [
        c
        for name, c in coordinates.items()
        if name.lower().removeprefix("feature_") in ("lat", "latitude", "nav_lat")
        or c.attrs.get("standard_name") == "latitude"
        or str(c.attrs.get("units")).lower() in _NORTH
    ]
    if not found or any(c.dtype.kind not in "iuf" or np.abs(c).max() > 90.001 for c in found):
        raise BigPCAError(
            f'"coslat" needs a coordinate of latitudes in degrees, and there are {listing(coordinates) or "none"}. '
            "Name it lat, give it the units degrees_north, or give the weights themselves."
        )
    latitude = found[0].astype(np.float64)
    for other in found[1:]:
        latitude = latitude.fillna(other) if other.dims == latitude.dims else latitude
    return np.cos(np.radians(latitude)).where(~(np.abs(latitude) >= 90), 0)  # type: ignore[attr-defined]
