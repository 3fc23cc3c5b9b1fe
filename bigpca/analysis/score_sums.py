"""One pass over the scores, for their sums with some covariates."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from bigpca.analysis.covariates import Covariate
from bigpca.blocks import Array, kernels
from bigpca.engine import Engine, local_resources
from bigpca.matrix import Tile
from bigpca.options import Options
from bigpca.passes import Session, open_matrix
from bigpca.summaries import Several, Total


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
