"""Try methods on the first tile, to spare the whole matrix those that would be too inaccurate or too slow."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.kernels import UNWEIGHTED
from bigpca.engine import one_blas_thread
from bigpca.errors import BigPCAError
from bigpca.matrix import Tile
from bigpca.passes.decomposition import decompose
from bigpca.passes.features import Scaling
from bigpca.passes.moments import standardised_lines, summarise_rows
from bigpca.passes.reader import Reader
from bigpca.planning import Plan, Planner
from bigpca.solvers import GRAM_64, Iteration, Method
from bigpca.solvers.krylov import SlowError, iterate

# A sample's noise is wider than the whole's, which a looser tolerance makes up for.
_SAMPLE_TOL = 1e-4
_NOISY_PASSES = 16  # Each pass that a sample needs beyond these may stand for two over the whole.
_MOST_PASSES = 64  # Where Krylov can afford more, even pure noise seldom needs them.


def promising(reader: Reader, planner: Planner, plan: Plan) -> list[Method]:
    """The methods left, less those that fail on the first tile, where that is a fair sample and cheap to read."""
    methods, route, store = [plan.method, *planner.after(plan.method)], plan.route, planner.matrix.store
    cheap = route.copy or route.sweep.slab_size or (not store.dask_arrays and route.sweep.grid.n_boxes >= 16)
    if len(methods) == 1 or store.continuous or not cheap:
        return methods
    if plan.iteration is None:
        return _accurate(reader, planner, plan, methods)
    return [method for method in methods if not method.iterates] if _slow(reader, planner, plan) else methods


def _accurate(reader: Reader, planner: Planner, plan: Plan, methods: list[Method]) -> list[Method]:
    n, p = plan.shape
    if not 4 * p <= plan.route.tiler.length <= n / 50:
        return methods
    moments, factor = reader.sample(partial(summarise_rows, GRAM_64.solver.summary, p), np.float64)
    if moments.n < 4 * p:
        return methods
    try:
        sample = decompose(moments, factor, GRAM_64.solver, planner.matrix, planner.options)
    except (BigPCAError, OverflowError):  # The whole matrix may be fine; if not, the full pass gives the right counts.
        return methods
    tol = planner.options.tol
    return [
        m for m in methods if m is methods[-1] or not sample.accuracy(m, plan.n_tiles).hopeless(tol, sample.features)
    ]


def _slow(reader: Reader, planner: Planner, plan: Plan) -> bool:
    """Whether the components reach into noise, where Krylov takes several times as many passes."""
    iteration, tiler, options = plan.iteration, plan.route.tiler, planner.options
    assert iteration is not None
    limit, count = iteration.break_even, options.count or options.at_most
    if limit is None or limit > _MOST_PASSES or not count or not 8 * count <= tiler.length <= tiler.along.size / 16:
        return False
    limit = min(limit, (limit + _NOISY_PASSES) // 2)
    scaling = Scaling.of(options, planner.matrix.labels)._replace(rows=UNWEIGHTED)
    trial = partial(_slow_on, scaling, tiler.by_rows, count, iteration._replace(patience=limit))
    return reader.sample(trial, tiler.dtype)


def _slow_on(scaling: Scaling, by_rows: bool, count: int, iteration: Iteration, tiles: Iterator[Tile]) -> bool:
    tile = next(tiles)._replace(where=slice(None)) if by_rows else next(tiles)
    features: Array = standardised_lines(tile, scaling)[1]  # type: ignore[assignment]
    lines = features.T if by_rows else features
    if len(lines) < 8 * count or not 0 < (largest := max(lines.max(), -lines.min())) < np.inf:
        return False
    lines /= largest

    def apply(block: Array) -> Array:
        return (lines.T @ (lines @ block.astype(lines.dtype))).astype(np.float64)

    try:
        with one_blas_thread():
            iterate(apply, lines.shape[1], count, iteration, _SAMPLE_TOL, lines.dtype.name, seed=0)
    except SlowError:
        return True
    return False
