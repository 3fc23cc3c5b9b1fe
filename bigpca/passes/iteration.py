"""The passes of the Krylov solver: each multiplies a block of vectors by the cross product, which is never formed."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.products import Basis, TransposedSum
from bigpca.engine import one_blas_thread
from bigpca.matrix import Tile
from bigpca.options import Options
from bigpca.passes.features import Features, Scaling
from bigpca.passes.moments import standardised_lines
from bigpca.passes.products import Scorer, column_basis
from bigpca.passes.reader import Reader
from bigpca.planning import Plan
from bigpca.solvers import Spectrum
from bigpca.solvers.krylov import iterate
from bigpca.summaries import Total

_LARGE_BASIS = 5e7  # Elements. For less, BLAS's threads would gain little, and spin through the next pass.


def leading_spectrum(
    reader: Reader, plan: Plan, features: Features, count: int, options: Options, start: Array | None
) -> Spectrum:
    """Its vectors are over the live features or, where tiles are whole features, over the observations."""
    assert plan.iteration is not None
    by_rows, sparse, passes = plan.route.tiler.by_rows, bool(reader.matrix.sparsity), 0
    size = int(features.live.sum()) if by_rows else plan.shape[0]
    scaling = Scaling.of(options, reader.matrix.labels)
    unit = features.total**0.5  # It keeps the products in float32's range.

    def apply(block: Array) -> Array:
        nonlocal passes
        passes += 1
        if not by_rows:
            work = partial(_by_columns, scaling, column_basis(block / unit, plan.precision, sparse))
            return reader.fold(work, f"Pass {passes}", block, brief=True).value / unit
        vectors = np.zeros((plan.shape[1], block.shape[1]))
        vectors[features.live] = block / unit
        scorer = Scorer(vectors, features, plan.precision, plan.precision, sparse)
        del vectors
        total = reader.fold(partial(_by_rows, scorer, scaling), f"Pass {passes}", block, cached=True, brief=True).value
        return total[features.live] * (features.weights[features.live, None] / unit)

    with one_blas_thread() if size * plan.iteration.capacity < _LARGE_BASIS else nullcontext():
        found = iterate(apply, size, count, plan.iteration, options.tol, plan.precision, options.seed, start)
    assert found.errors is not None and found.residuals is not None
    rows, weights = found.residuals
    total = features.total
    return found._replace(squares=found.squares * total, errors=found.errors * total, residuals=(rows, weights * total))


def _by_rows(scorer: Scorer, scaling: Scaling, tiles: Iterator[Tile]) -> Total:
    return Total(scorer.there_and_back((values, scaling.of_rows(where)) for where, values in tiles))


def _by_columns(scaling: Scaling, basis: Basis, tiles: Iterator[Tile]) -> Total:
    total = TransposedSum(basis.length, basis.count, basis.dtype)
    for tile in tiles:
        basis.times(standardised_lines(tile, scaling)[1], back=total)
    return Total(total.total())
