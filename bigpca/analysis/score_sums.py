"""One pass over the scores, for their sums with some covariates."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from bigpca.analysis import facts
from bigpca.analysis.covariates import Covariate
from bigpca.blocks import Array, kernels
from bigpca.engine import Engine, local_resources
from bigpca.matrix import Tile
from bigpca.options import Options
from bigpca.passes import Session, open_matrix
from bigpca.summaries import Several, Total


class Sums(NamedTuple):
    """Weighted, of the scores less an origin, over the observations that have a covariate."""

    rows: int
    counts: Array  # The weight in each level; a number has one.
    scores: Array  # Levels by components.
    squares: Array  # By component or, where asked, their whole cross product.
    products: Array  # With a number less its mean.
    own_squares: float  # Of that number.


def sums_with_scores(
    result: xr.Dataset, covariates: Sequence[Covariate], memory: Any, crossed: bool = False
) -> tuple[list[Sums], Array]:
    """One pass over the scores, wherever they are. Returns also the origin."""
    scores, weights = result.scores.transpose(..., "component").data, facts.weights(result)
    count, options = scores.shape[1], Options(memory=memory)
    levels = [len(c.categories) if isinstance(c, pd.Categorical) else 1 for c in covariates]
    columns: list[Any] = [c.codes if isinstance(c, pd.Categorical) else c - mean_of(c, weights) for c in covariates]
    origin = np.asarray(scores[:256]).mean(axis=0, dtype=np.float64)
    size = 8 * count * (sum(levels) + (count + 2) * len(levels))
    engine = Engine(local_resources(options.budget), None) if isinstance(scores, np.ndarray) else None
    with Session(options, engine=engine) as session:
        fold, matrix = partial(_sums, columns, levels, weights, origin, crossed), open_matrix(session, scores)
        parts = session.fold_rows("Scores", matrix, fold, size, sum(c.nbytes for c in columns) // 3).parts
    return [Sums(*(total.value for total in part.parts)) for part in parts], origin


def mean_of(values: Array, weights: Array) -> float:
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=weights[known] if len(weights) else None))


def _sums(
    columns: list[Array], levels: list[int], weights: Array, origin: Array, crossed: bool, tiles: Iterator[Tile]
) -> Several:
    totals: list[list[Any]] = [[0] * len(Sums._fields) for _ in columns]
    for where, scores in tiles:
        kernels.subtract_center(scores, origin)
        roots = np.sqrt(weights[where]) if len(weights) else np.ones(len(scores))
        scores *= roots[:, None] if len(weights) else 1
        whole = _squares(scores, crossed)
        for total, column, count in zip(totals, columns, levels, strict=True):
            values, numeric = column[where], column.dtype.kind == "f"
            known = ~np.isnan(values) if numeric else values >= 0
            rows, values, own = (scores, values, roots) if known.all() else (scores[known], values[known], roots[known])
            squares = whole if rows is scores else _squares(rows, crossed)
            if numeric:
                values = values * own
                parts: Any = np.array([own @ own]), (own @ rows)[None], squares, values @ rows, values @ values
            else:
                members = scipy.sparse.csc_array((own, values, np.arange(len(rows) + 1)), (count, len(rows)))
                parts = np.bincount(values, own**2, count), members @ rows, squares, 0, 0
            total[:] = [before + part for before, part in zip(total, (len(rows), *parts), strict=True)]
    return Several([Several(list(map(Total, total))) for total in totals])


def _squares(rows: Array, crossed: bool) -> Array:
    return rows.T @ rows if crossed else kernels.column_squares(rows)
