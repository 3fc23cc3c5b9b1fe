"""Impute a sparse matrix whose unstored entries are unknown, at a cost in proportion to the stored ones.

Once standardised, the completed matrix is sparse residuals plus a product of low rank, and is never formed.
Each round is one pass, and one step of subspace iteration.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from bigpca.blocks import Array, gap_kernels
from bigpca.blocks.products import Basis, TransposedSum
from bigpca.blocks.sparse import Sparse
from bigpca.engine import blas_threads_for
from bigpca.matrix import Matrix, Tile
from bigpca.passes.accuracy import Accuracy
from bigpca.passes.attempt import ScoreStore, Solution, place_for_scores
from bigpca.passes.census import Census
from bigpca.passes.features import Features, Scaling, describe
from bigpca.passes.filling import Model
from bigpca.passes.imputing import converged, model_size, noise_variance, turned_towards
from bigpca.passes.products import lazy_scores, multiply
from bigpca.passes.reader import Reader
from bigpca.passes.session import Session
from bigpca.planning import Route, score_dtype
from bigpca.planning.demand import Scores, of_unknown_entries
from bigpca.planning.planner import plan_projection
from bigpca.solvers import KRYLOV_64, Iteration
from bigpca.solvers.krylov import iterate
from bigpca.solvers.vectors import signs
from bigpca.summaries import Gaps, Moments, Several, Total

_DAMPING = 0.7  # A feature with few values would overshoot at the full stride.
_GROWTH = 1.1  # Of the strides. Long ones from the start drop the noise too soon, and end in a false fit.
_SPARE = 8  # Vectors besides the components.
_WARMING = 4  # Passes over the data with its means in the gaps, to find where to start.


class _Product:
    """Multiplies completed, standardised rows by vectors, and takes off ``shift``. It can stand for a `Scorer`."""

    def __init__(self, model: Model, vectors: Array, shift: Any = 0, dtype: Any = np.float64) -> None:
        self.model = model._replace(loadings=np.ascontiguousarray(model.loadings))
        self.count, self.shift, self.dtype = vectors.shape[1], shift, dtype
        self._basis, self._turn = Basis(vectors, np.float64, dense=False, sparse=True), model.loadings.T @ vectors

    def __call__(self, tile: Tile) -> Array:
        return self.parts(tile.values)[2] - self.shift

    def parts(self, lines: Sparse) -> tuple[Sparse, Array, Array]:
        """The residuals, the coefficients of the loadings, and the product."""
        center, scale, loadings, noise, _ = self.model
        causes, residuals = gap_kernels.regress_lines(*lines.arrays, center, scale, loadings, noise)
        return (rest := lines.with_data(residuals)), causes, self._basis.times(rest, causes @ self._turn)


def plan_unknown(session: Session, matrix: Matrix) -> tuple[Scores, Route]:
    options, resources = session.options, session.engine.resources
    count = model_size(options, *matrix.shape)
    adapt = partial(of_unknown_entries, matrix, count)
    place, route = plan_projection(matrix, resources, "float64", count, options.out is not None, adapt=adapt)
    return place if options.scores else "none", route


def solve_unknown(session: Session, matrix: Matrix, census: Census, store: ScoreStore | None) -> tuple[Model, Solution]:
    options, (n, p), observed = session.options, matrix.shape, census.observed
    live, scaling = observed.m2 != 0, Scaling.of(options, matrix.labels)
    count, (place, route) = model_size(options, n, int(live.sum())), plan_unknown(session, matrix)
    block = (
        np.random.default_rng(options.seed).standard_normal((p, min(count + _SPARE, int(live.sum())))) * live[:, None]
    )
    with Reader(matrix, session.engine) as reader, blas_threads_for(block.size):
        reader.follow(route)
        product = partial(_cross_product, reader, scaling, census)

        def refit(model: Model, start: Array | None = None) -> Model:
            """Nystrom's approximation gives a power step and the variances from one product."""
            nonlocal block
            basis = np.linalg.qr(np.hstack([model.loadings, block[:, count:]]) if start is None else start)[0]
            features, _, image = product(model, basis)
            inner, turn = np.linalg.eigh(basis.T @ image)
            block, roots, _ = scipy.linalg.svd(image @ turn / np.maximum(inner, 1e-15 * inner[-1]) ** 0.5, False)
            variances = roots[: count + 1] ** 2 / (n - options.ddof)
            noise = noise_variance(variances, features.total / (n - options.ddof), n, int(live.sum()))
            return Model.of_spectrum(features.center, features.scale, block[:, :count], variances[:count], noise)

        model = means = Model.of_means(census.means)._replace(loadings=np.zeros((p, count)))
        strides = np.maximum(1, _DAMPING * n / np.where(live, observed.weight, n))
        for _ in range(_WARMING):
            model = refit(means := means._replace(scale=model.scale), block)
        for most in _GROWTH ** np.arange(np.log(np.median(strides)) / np.log(_GROWTH) + _WARMING):
            model = _stretched(model, refit(model), np.minimum(strides, most))
        model = converged(session, lambda model: _stretched(model, refit(model), strides), model, census)
        features, center, _ = product(model, block)
        iteration = Iteration(block.shape[1], block.shape[1], 6 * block.shape[1], passes=2)
        found = iterate(
            lambda b: product(model, b, features)[2], p, count, iteration, options.tol, "float64", options.seed, block
        )
        components = found.vectors * features.live[:, None] * signs(found.vectors)
        vectors = components * (model.scale * features.weights)[:, None]
        scorer: Any = _Product(model, vectors, center @ vectors, score_dtype(matrix.input_dtype))
        scores, sink = place_for_scores(place, (n, count), scorer.dtype, store)
        if sink:
            multiply(reader, scorer, sink, scorer.dtype, "Scores", components)
        scores = lazy_scores(reader, scorer) if place == "lazy" else scores
    error = Accuracy.predicted(found, KRYLOV_64, features, 1, count).relative
    return model, Solution(KRYLOV_64, features, found.squares, error, components, scores)


def _stretched(model: Model, refitted: Model, strides: Array) -> Model:
    """Out of the loadings' span, a round moves each feature only by the share of its values that are known."""
    refitted, span = turned_towards(refitted, model, model.scale), np.linalg.qr(model.loadings)[0]
    rescaled = (refitted.scale / model.scale)[:, None]
    step = np.column_stack(
        [np.nan_to_num(refitted.center - model.center) / model.scale, refitted.loadings * rescaled - model.loadings]
    )
    more = (strides[:, None] - 1) * (step - span @ (span.T @ step))
    more -= span @ (span.T @ more)
    return refitted._replace(
        center=refitted.center + more[:, 0] * model.scale, loadings=refitted.loadings + more[:, 1:] / rescaled
    )


def _cross_product(
    reader: Reader, scaling: Scaling, census: Census, model: Model, block: Array, known: Features | None = None
) -> tuple[Features, Array, Array]:
    """Of the completed data: its features, its centre in the model's units, and its cross product times a block.

    Until its scale is ``known``, the model's stands in for it.
    """
    (n, p), count = reader.matrix.shape, model.loadings.shape[1]
    factors = np.ones((p, 1)) if known is None else (model.scale * known.weights)[:, None]
    fold = partial(_sums, _Product(model, block * factors), scaling)
    parts = reader.fold(fold, None, np.hstack([block, model.loadings]), brief=True).parts
    of_residuals, of_causes, squares = (part.value for part in parts)
    whole = of_residuals + model.loadings @ of_causes
    mean, live = whole[:, 0] / n, census.observed.m2 != 0
    squares = squares + ((whole + of_residuals)[:, 1 : count + 1] * model.loadings).sum(axis=1)
    gaps = Gaps.none(p)._replace(nans=n * census.masked)
    m2 = np.maximum(squares - n * mean**2, 0) * model.scale**2 * live
    features = describe(
        Moments(n, np.nan_to_num(model.center), mean * model.scale * live, m2, gaps), scaling, reader.matrix
    )
    center, image = np.nan_to_num((features.center - model.center) / model.scale), whole[:, count + 1 :]
    on_mean, on_center = (n * vector @ (block * factors) for vector in (mean, center))
    image = image - np.outer(center, on_mean - on_center) - np.outer(mean, on_center)
    return features, center, image * (model.scale * features.weights)[:, None]


def _sums(product: _Product, scaling: Scaling, tiles: Iterator[Tile]) -> Several:
    """The residuals' and the causes' products with one, the causes and the scores; and the residuals' squares."""
    p, count = product.model.loadings.shape
    of_residuals, of_causes, squares = TransposedSum(p, 1 + count + product.count, np.float64), 0, np.zeros(p)
    for where, lines in tiles:
        rest, causes, scores = product.parts(lines)
        weights = scaling.of_rows(where) if len(scaling.rows) else np.ones(len(lines))
        rows = np.column_stack([np.ones(len(lines)), causes, scores]) * weights[:, None]
        of_residuals.add(rest, rows)
        of_causes += causes.T @ rows
        np.square(rest.data, out=rest.data)
        squares += (rest.scaled(weights) if len(scaling.rows) else rest).column_sums()
    return Several([Total(of_residuals.total()), Total(of_causes), Total(squares)])
