"""Annotations of the fitted observations, in whatever form they are given, and their sums with the scores."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from bigpca.blocks import Array, kernels
from bigpca.engine import Engine, local_resources
from bigpca.errors import BigPCAError, counted, listing
from bigpca.matrix import POSITIONS, Labels, Source, Tile
from bigpca.matrix.annotations import as_series
from bigpca.matrix.subset import positions_of
from bigpca.options import Options
from bigpca.passes import Session, open_matrix
from bigpca.paths import is_path
from bigpca.sources import join_metadata
from bigpca.stores import InMemory
from bigpca.summaries import Several, Total

Covariate: TypeAlias = Array | pd.Categorical  # Numbers are float64, with NaN for gaps.
_SHEETS = (".csv", ".tsv", ".txt", ".tab")
_SAMPLE = 20_000


def observation_labels(result: xr.Dataset) -> Labels:
    if result.scores.ndim != 2:
        raise BigPCAError("The result has lost its observations' dimension. Select observations with a list.")
    (dim,) = set(result.scores.dims) - {"component"}
    return Labels(str(dim), {}, result.scores.coords.to_dataset().drop_dims("component"))


def columns_of(result: xr.Dataset, given: Any, user: str) -> dict[str, pd.Series]:
    """By name, each with a value for every observation, in their order."""
    labels, n = observation_labels(result), result.scores.size // result.sizes["component"]
    dim, coords = labels.observation_dim, labels.coords
    if is_path(given) and str(given) not in coords and str(given).lower().endswith(_SHEETS):
        return _joined(labels, n, given)
    if isinstance(given, xr.DataArray) and given.ndim == 1:
        index = given.indexes.get(given.dims[0], pd.RangeIndex(given.size))
        given = as_series(given.variable).set_axis(index).rename(given.name)
    if isinstance(given, pd.Series | pd.DataFrame):
        return _by_name(labels, n, given.to_frame(given.name or "value") if given.ndim == 1 else given)
    if isinstance(given, Mapping):
        return {str(name): one_column(result, column, user)[1] for name, column in given.items()}
    names = [given] if is_path(given) else given if isinstance(given, list | tuple) else None
    if names is not None and all(map(is_path, names)) and (len(names) != n or all(name in coords for name in names)):
        if unknown := [name for name in map(str, names) if name not in coords or coords[name].dims != (dim,)]:
            labels.annotation(unknown[0], user)
        return {name: as_series(coords.variables[name]) for name in names}
    if np.shape(given) != (n,):
        raise BigPCAError(
            f"{user} was given values of shape {np.shape(given)} for {counted(n, 'observation')}. Give one for each, "
            "the name of an annotation, or a table that has the observations' names."
        )
    return {"value": pd.Series(given)}


def one_column(result: xr.Dataset, given: Any, user: str) -> tuple[str, pd.Series]:
    if len(columns := columns_of(result, given, user)) != 1:
        raise BigPCAError(f"{user} takes a single column, and was given {listing(columns) or 'none'}. Choose one.")
    return next(iter(columns.items()))


def telling_columns(result: xr.Dataset) -> dict[str, Covariate]:
    """The result's own annotations, less those that are constant or that only name the observations."""
    labels, found = observation_labels(result), {}
    dim = labels.observation_dim
    for name, variable in labels.coords.variables.items():
        if variable.dims != (dim,) or POSITIONS in variable.attrs or (name == dim and variable.dtype.kind not in "Mmf"):
            continue
        if variable.dtype.kind == "O" and 2 * len(pd.unique(sample := variable.values[:_SAMPLE])) > len(sample) + 2:
            continue
        values = typed(as_series(variable))
        if (
            len(values.categories) > 1
            if isinstance(values, pd.Categorical)
            else np.fmin.reduce(values) < np.fmax.reduce(values)
        ):
            found[str(name)] = values
    return found


def typed(column: pd.Series, categorical: bool = False) -> Covariate:
    """Dates count in days, and infinity is a gap."""
    column = column.infer_objects() if column.dtype == object and not isinstance(column.iloc[0], str) else column
    if column.dtype.kind in "mM" and not categorical:
        column = (column - column.min()) / pd.Timedelta(days=1)
    if column.dtype.kind in "iuf" and not categorical:
        values = column.to_numpy(np.float64, na_value=np.nan)
        return values if not np.isinf(values).any() else np.where(np.isinf(values), np.nan, values)
    levels = pd.Categorical(column)
    unused = np.bincount(levels.codes + 1, minlength=len(levels.categories) + 1)[1:] == 0
    # A stored result has empty text for a gap.
    unused |= np.asarray(levels.categories.astype(object) == "")
    return levels.remove_categories(levels.categories[unused]) if unused.any() else levels


def _by_name(labels: Labels, n: int, frame: pd.DataFrame) -> dict[str, pd.Series]:
    """A table without names of its own, in its index or in a column, goes by position."""
    names = labels.coords.indexes.get(labels.observation_dim, pd.RangeIndex(n))
    if isinstance(frame.index, pd.RangeIndex) and not frame.index.equals(names):
        keys = (c for _, c in frame.items() if c.dtype.kind in "OM" or c.dtype.kind == names.dtype.kind != "f")
        named = any(c.is_unique and (c.dtype.kind == "O" or c.isin(names).all()) for c in keys)
        if named or len(frame) != n:
            return _joined(labels, n, frame)
    elif not frame.index.equals(names):
        if not frame.index.is_unique or ((rows := positions_of(names, frame.index)) < 0).any():
            return _joined(labels, n, frame)
        frame = frame.iloc[rows]
    return {str(name): column.reset_index(drop=True) for name, column in frame.items()}


def _joined(labels: Labels, n: int, sheet: Any) -> dict[str, pd.Series]:
    dim = labels.observation_dim
    names = xr.Dataset(coords={dim: labels.coords.indexes[dim].to_numpy()} if dim in labels.coords.indexes else {})
    source, check = join_metadata(Source(InMemory(np.empty((n, 0))), (dim, f"{dim}_"), names), 0, sheet, None)
    check(None)
    return {str(name): as_series(variable) for name, variable in source.coords.variables.items() if name != dim}


class Sums(NamedTuple):
    """Of the scores less an origin, over the observations that have a covariate."""

    counts: Array  # In each level; a number has one.
    scores: Array  # Levels by components.
    squares: Array  # By component or, where asked, their whole cross product.
    products: Array  # With a number less its mean.


def sums_with_scores(
    result: xr.Dataset, covariates: Sequence[Covariate], memory: Any, crossed: bool = False
) -> tuple[list[Sums], Array]:
    """One pass over the scores, wherever they are. Returns also the origin."""
    scores = result.scores.transpose(..., "component").data
    count, options = scores.shape[1], Options(memory=memory)
    levels = [len(c.categories) if isinstance(c, pd.Categorical) else 1 for c in covariates]
    columns = [c.codes if isinstance(c, pd.Categorical) else c - _mean(c) for c in covariates]
    origin = np.asarray(scores[:256]).mean(axis=0, dtype=np.float64)
    engine = Engine(local_resources(options.budget), None) if isinstance(scores, np.ndarray) else None
    with Session(options, engine=engine) as session:
        fold, size = (
            partial(_sums, columns, levels, origin, crossed),
            8 * count * (sum(levels) + (count + 2) * len(levels)),
        )
        matrix = open_matrix(session, scores)
        parts = session.fold_rows("Scores", matrix, fold, size, sum(c.nbytes for c in columns) // 3).parts
    return [Sums(*(total.value for total in part.parts)) for part in parts], origin


def _mean(values: Array) -> float:
    known = ~np.isnan(values)
    return float(values.mean(where=known)) if known.any() else 0.0


def _sums(columns: list[Array], levels: list[int], origin: Array, crossed: bool, tiles: Iterator[Tile]) -> Several:
    totals: list[list[Any]] = [[0, 0, 0, 0] for _ in columns]
    for where, scores in tiles:
        kernels.subtract_center(scores, origin)
        whole = kernels.column_sums(scores, 0 * origin, kernels.UNWEIGHTED)[None], _squares(scores, crossed)
        for total, column, count in zip(totals, columns, levels, strict=True):
            values, numeric = column[where], column.dtype.kind == "f"
            known = ~np.isnan(values) if numeric else values >= 0
            rows, values = (scores, values) if known.all() else (scores[known], values[known])
            total[2] += whole[1] if rows is scores else _squares(rows, crossed)
            if numeric:
                total[0] += np.array([len(rows)])
                total[1] += whole[0] if rows is scores else rows.sum(axis=0, keepdims=True)
                total[3] += values @ rows
            else:
                members = scipy.sparse.csc_array(
                    (np.ones(len(rows)), values, np.arange(len(rows) + 1)), (count, len(rows))
                )
                total[0] += np.bincount(values, minlength=count)
                total[1] += members @ rows
    return Several([Several(list(map(Total, total))) for total in totals])


def _squares(rows: Array, crossed: bool) -> Array:
    return rows.T @ rows if crossed else kernels.column_squares(rows)
