"""One pass that counts the gaps, and takes the moments of the other values."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array, gap_kernels
from bigpca.blocks.kernels import UNWEIGHTED
from bigpca.blocks.sparse import Sparse, float_dtype
from bigpca.matrix import Matrix, Tile
from bigpca.passes.reader import Reader
from bigpca.passes.session import Session
from bigpca.planning import Route
from bigpca.planning.demand import of_census
from bigpca.planning.search import best_route
from bigpca.summaries import Several, Total
from bigpca.summaries.observed import Observed


class Census(NamedTuple):
    observed: Observed
    row_gaps: Array  # Empty, unless they were asked for.

    @property
    def masked(self) -> Array:
        return self.observed.weight == 0

    @property
    def means(self) -> Array:
        """NaN for a masked feature. Infinity is left for the fit to report."""
        return np.where(self.masked, np.nan, np.nan_to_num(self.observed.mean, posinf=0, neginf=0))

    def unmasked(self) -> Self:
        return self._replace(observed=Observed(*(part[~self.masked] for part in self.observed)))


def plan_census(session: Session, matrix: Matrix, of_rows: bool) -> Route:
    demands = of_census(matrix, float_dtype(matrix.store.dtype).name, of_rows)
    route = best_route(matrix, demands, session.engine.resources)
    session.usage = session.usage.max(route.usage)
    return route


def take_census(session: Session, matrix: Matrix, weights: Array, of_rows: bool) -> Census:
    (n, p), route = matrix.shape, plan_census(session, matrix, of_rows)
    with Reader(matrix, session.engine) as reader:
        reader.follow(route)
        count = partial(_count, n * of_rows, p, route.tiler.by_rows, weights)
        observed, gap_weight, rows = reader.fold(count, "Gaps", cached=True).parts
    if matrix.sparsity and session.options.unstored == "zero":
        zeros = n - observed.weight - gap_weight.value
        observed = observed.merge(Observed(0 * zeros, zeros * (zeros > 1e-9 * n), 0 * zeros, 0 * zeros))
    return Census(observed, rows.value)


def _count(n: int, p: int, by_rows: bool, weights: Array, tiles: Iterator[Tile]) -> Several:
    sums, row_gaps = np.zeros((5, p)), np.zeros(n, np.int32)
    for where, values in tiles:
        rows, columns = (where, slice(None)) if by_rows else (slice(None), where)
        if isinstance(values, Sparse):
            lines = np.r_[where][values.line_of_entries()]
            at, features = (lines, values.indices.astype(np.int64))[:: 1 if by_rows else -1]
            gap_kernels.observed_entries(features, values.data, weights[at] if len(weights) else UNWEIGHTED, sums)
            np.add.at(row_gaps, at[np.isnan(values.data)] if n else [], 1)
            continue
        own, gaps = weights[rows] if len(weights) else UNWEIGHTED, np.empty(len(values), np.int32)
        sums[:4, columns] = Observed(*sums[:4, columns]).merge(Observed(*gap_kernels.observed_sums(values, own, gaps)))
        if n:
            row_gaps[rows] += gaps
    return Several([Observed(*sums[:4]), Total(sums[4]), Total(row_gaps)])
