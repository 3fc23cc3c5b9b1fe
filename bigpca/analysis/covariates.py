"""Annotations of the fitted observations, in whatever form they are given."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from bigpca.analysis import facts
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing
from bigpca.matrix import POSITIONS, Labels, Source
from bigpca.matrix.annotations import as_series
from bigpca.matrix.subset import positions_of
from bigpca.matrix.weights import WEIGHT
from bigpca.paths import is_path
from bigpca.sources import join_metadata
from bigpca.stores import InMemory

Covariate: TypeAlias = Array | pd.Categorical  # Numbers are float64, with NaN for gaps.
_SHEETS = (".csv", ".tsv", ".txt", ".tab", ".xls")
_SAMPLE = 20_000
_NAMES_NOT_LEVELS = 0.8  # The share of different values above which text only names the observations.


def observation_labels(result: xr.Dataset) -> Labels:
    return Labels(facts.observation_dim(result), {}, result.scores.coords.to_dataset().drop_dims("component"))


def columns_of(result: xr.Dataset, given: Any, caller: str) -> dict[str, pd.Series]:
    """By name, each with a value for every observation, in their order."""
    labels, n = observation_labels(result), result.scores.size // result.sizes["component"]
    dim, coords = labels.observation_dim, labels.coords
    if is_path(given) and str(given) not in coords and any(suffix in str(given).lower() for suffix in _SHEETS):
        return _joined(labels, n, given)
    if isinstance(given, xr.DataArray) and isinstance(cells := coords.indexes.get(dim), pd.MultiIndex):
        given = _at_cells(given, cells, caller) if given.dims and set(given.dims) <= set(cells.names) else given
    if isinstance(given, xr.DataArray) and given.ndim == 1:
        index = given.indexes.get(given.dims[0])
        column = as_series(given.variable).rename(given.name)
        given = {given.name or "value": column.array} if index is None else column.set_axis(index)
    if isinstance(given, pd.Series | pd.DataFrame):
        return _matched(labels, n, given, caller)
    if isinstance(given, Mapping):
        return {str(name): one_column(result, column, caller)[1] for name, column in given.items()}
    names = [given] if is_path(given) else given if isinstance(given, list | tuple) else None
    if names is not None and all(map(is_path, names)) and (len(names) != n or all(name in coords for name in names)):
        if unknown := [name for name in map(str, names) if name not in coords or coords[name].dims != (dim,)]:
            labels.annotation(unknown[0], caller)
        return {name: as_series(coords.variables[name]) for name in names}
    _check_length(np.shape(given), n, caller)
    return {"value": pd.Series(given)}


def one_column(result: xr.Dataset, given: Any, caller: str) -> tuple[str, pd.Series]:
    if len(columns := columns_of(result, given, caller)) != 1:
        raise BigPCAError(f"{caller} takes a single column, and was given {listing(columns) or 'none'}. Choose one.")
    return next(iter(columns.items()))


def varying_annotations(result: xr.Dataset) -> dict[str, Covariate]:
    """The result's own, less those that are constant or that only name the observations."""
    labels, found = observation_labels(result), {}
    dim = labels.observation_dim
    for name, variable in labels.coords.variables.items():
        if variable.dims != (dim,) or name == WEIGHT or (name == dim and not lies_along_a_scale(result)):
            continue
        if variable.dtype.kind in "OU" and _are_names(as_series(variable[:_SAMPLE])):
            continue
        values = typed(as_series(variable))
        if len(values.categories) > 1 if isinstance(values, pd.Categorical) else varies(values):
            found[str(name)] = values
    return found


def lies_along_a_scale(result: xr.Dataset) -> bool:
    """Whether the observations' labels are times or measurements. Whole numbers in a plain table are names."""
    dim = facts.observation_dim(result)
    if (index := result.indexes.get(dim)) is None or POSITIONS in result[dim].attrs:
        return False
    kind = on_a_scale(pd.Series(index[:1].to_flat_index())).dtype.kind
    return kind in "Mmf" or (kind in "iu" and dim != "observation")


def varies(values: Array) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def on_a_scale(column: pd.Series) -> pd.Series:
    """Every kind of time as plain dates or, in a calendar that pandas lacks, as years. All else stays as it is."""
    first = column.iloc[0]
    if isinstance(first, cftime.datetime):
        units, calendar = "days since 0001-01-01", first.calendar
        days = cftime.date2num([cftime.datetime(401, 1, 1, calendar=calendar), *column], units, calendar)
        return pd.Series(1 + 400 * days[1:] / days[0])
    column = column.infer_objects() if column.dtype == object and not isinstance(first, str) else column
    column = column.dt.to_timestamp() if isinstance(column.dtype, pd.PeriodDtype) else column
    return column.dt.tz_convert(None) if isinstance(column.dtype, pd.DatetimeTZDtype) else column


def typed(column: pd.Series, categorical: bool = False) -> Covariate:
    """Dates count in days, and infinity is a gap."""
    column = column if categorical else on_a_scale(column)
    if column.dtype.kind in "mM" and not categorical:
        column = (column - column.min()) / pd.Timedelta(days=1)
    if column.dtype.kind in "iuf" and not categorical:
        values = column.to_numpy(np.float64, na_value=np.nan)
        return values if not np.isinf(values).any() else np.where(np.isinf(values), np.nan, values)
    levels = pd.Categorical(column)
    if column.dtype != "category" and levels.categories.astype(str).str.isdecimal().all():
        levels = levels.reorder_categories(sorted(levels.categories, key=int))
    unused = np.bincount(levels.codes + 1, minlength=len(levels.categories) + 1)[1:] == 0
    # A stored result has empty text for a gap.
    unused |= np.asarray(levels.categories.astype(object) == "")
    return levels.remove_categories(levels.categories[unused]) if unused.any() else levels


def _are_names(column: pd.Series) -> bool:
    return on_a_scale(column).dtype.kind == "O" and column.nunique() > max(2, _NAMES_NOT_LEVELS * len(column))


def _check_length(shape: tuple[int, ...], n: int, caller: str) -> None:
    if shape != (n,):
        raise BigPCAError(
            f"{caller} was given values of shape {shape} for {counted(n, 'observation')}. Give one for each, "
            "the name of an annotation, or a table that has the observations' names."
        )


def _at_cells(grid: xr.DataArray, cells: pd.MultiIndex, caller: str) -> xr.DataArray:
    """A value for each observation, from a map over some of their dimensions."""
    try:
        return grid.sel({dim: xr.Variable("cell", cells.get_level_values(dim).to_numpy()) for dim in grid.dims})
    except (KeyError, IndexError, pd.errors.InvalidIndexError) as error:
        raise BigPCAError(
            f"{caller} was given a map without a single value for each observation. "
            f"Give it the result's {listing(grid.dims)}."
        ) from error


def _matched(labels: Labels, n: int, table: pd.Series | pd.DataFrame, caller: str) -> dict[str, pd.Series]:
    """By position only where one side has nothing that could be names."""
    names = labels.coords.indexes.get(labels.observation_dim)
    frame = table.to_frame("value" if table.name is None else table.name) if table.ndim == 1 else table
    if isinstance(names, pd.MultiIndex) and set(names.names) <= set(frame.columns):
        frame = frame.set_index(names.names)
    if names is not None and not frame.index.equals(names):
        default = frame.index.equals(pd.RangeIndex(len(frame)))
        if default and table.ndim == 2 and any(_could_hold(column, names) for _, column in frame.items()):
            return _joined(labels, n, frame)
        comparable = frame.index.is_unique and (not default or names.dtype.kind in "iu")
        if comparable and ((rows := positions_of(names, frame.index)) >= 0).all():
            frame = frame.iloc[rows]
        elif not default:
            return _joined(labels, n, frame)
    _check_length((len(frame),), n, caller)
    return {str(name): column.reset_index(drop=True) for name, column in frame.items()}


def _could_hold(column: pd.Series, names: pd.Index) -> bool:
    """Whether a column may be meant as the names, however imperfectly."""
    column = column.iloc[:_SAMPLE]
    if column.nunique() <= len(column) / 2:
        return False
    return column.dtype.kind not in "iuf" or bool(column.isin(names).mean() > 0.5)


def _joined(labels: Labels, n: int, sheet: Any) -> dict[str, pd.Series]:
    dim = labels.observation_dim
    names = xr.Dataset(coords={dim: labels.coords.indexes[dim].to_numpy()} if dim in labels.coords.indexes else {})
    source, check = join_metadata(Source(InMemory(np.empty((n, 0))), (dim, f"{dim}_"), names), 0, sheet, None)
    check(None)
    return {str(name): as_series(variable) for name, variable in source.coords.variables.items() if name != dim}
