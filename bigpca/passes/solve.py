"""Fit with the fastest method, and again with the next for as long as the error is over the tolerance."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, BudgetError
from bigpca.passes.accuracy import Accuracy
from bigpca.passes.decomposition import Decomposition, decompose
from bigpca.passes.features import Features, Scaling
from bigpca.passes.moments import summarise, summarise_rows
from bigpca.passes.products import Scorer, lazy_scores, loadings, multiply
from bigpca.passes.reader import Reader
from bigpca.passes.sinks import ArraySink, Discard, Sink, ZarrSink
from bigpca.planning import Plan, Planner, score_dtype
from bigpca.solvers import GRAM_64, TSQR_64, Method
from bigpca.solvers.vectors import orthonormalise, signs
from bigpca.stores import Computed

# Makes the stored array, of this shape and dtype, that scores stream to.
ScoreStore = Callable[[tuple[int, int], Any], Any]


class Solution(NamedTuple):
    """A PCA without labels. ``components`` are columns; ``scores`` is None unless they are in memory or lazy."""

    method: Method
    features: Features
    squares: Array
    relative_error: Array
    components: Array
    scores: Any


class _InaccurateError(Exception):
    """A method missed the tolerance, and a better one is left."""


def solve(reader: Reader, planner: Planner, store: ScoreStore | None) -> Solution:
    plan = planner.first(planner.methods())
    reader.follow(plan.route)
    if (methods := _promising(reader, planner, plan))[0] is not plan.method:
        plan = planner.first(methods)
    while True:
        better = planner.after(plan.method)
        try:
            return _Attempt(reader, planner, plan, last=not better).run(store)
        except (_InaccurateError, OverflowError):
            if not better:
                raise
        try:
            plan = planner.first(better)
        except BudgetError as error:
            reason = f"To get its smallest variances within tol={planner.options.tol:g}, the data needs {better[0]}."
            raise BudgetError(f"{reason} {error}", error.needed) from error


def _promising(reader: Reader, planner: Planner, plan: Plan) -> list[Method]:
    """The methods left, less those that fail on the first tile, where that is a fair sample and cheap to read."""
    methods, route, (n, p) = [plan.method, *planner.after(plan.method)], plan.route, plan.shape
    by_path = not isinstance(planner.matrix.store, Computed)
    cheap = route.copy or route.sweep.slab_rows or (by_path and route.sweep.grid.n_boxes >= 20)
    if len(methods) == 1 or not cheap or not 4 * p <= route.tiler.length <= n / 50:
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


class _Attempt:
    """Both passes with one method. The last method's answer stands, whatever its error."""

    def __init__(self, reader: Reader, planner: Planner, plan: Plan, last: bool) -> None:
        self.reader, self.planner, self.plan, self.last = reader, planner, plan, last
        self.options, self.dtype = planner.options, score_dtype(planner.matrix.store.dtype)

    def run(self, store: ScoreStore | None) -> Solution:
        method, matrix = self.plan.method, self.planner.matrix
        self.reader.follow(self.plan.route)
        moments, factor = summarise(self.reader, method.solver.summary, Scaling.of(self.options))
        found = decompose(moments, factor, method.solver, matrix, self.options)
        del moments, factor  # Their memory is planned for the second pass.
        accuracy = found.accuracy(method, self.plan.n_tiles)
        self._require(not accuracy.hopeless(self.options.tol, found.features))
        if self.options.share:
            self.plan = self.planner.plan(method, found.n_components)
            self.reader.follow(self.plan.route)
        accuracy, components, scores = (
            self._tall(found, accuracy, store) if matrix.tall else self._wide(found, accuracy)
        )
        padding = (0, found.n_components - len(accuracy.squares))
        squares, error = np.pad(accuracy.squares, padding), np.pad(accuracy.relative, padding)
        return Solution(method, found.features, squares, error, components, scores)

    def _tall(self, found: Decomposition, accuracy: Accuracy, store: ScoreStore | None) -> tuple[Accuracy, Array, Any]:
        """The spectrum's vectors are the components; the second pass gives the scores."""
        features, spectrum, count, _ = found
        (n, p), solved = self.plan.shape, len(spectrum.squares)
        components = np.zeros((p, count))
        components[features.live, :solved] = spectrum.vectors * signs(spectrum.vectors)
        _add_constant_features(components, solved, features)
        scorer = Scorer.of(components, features.center, features.scale, self.plan.precision, self.dtype)

        scores = np.empty((n, count), self.dtype) if self.plan.scores == "memory" else None
        sink: Sink | None = None if scores is None else ArraySink(scores)
        if self.plan.scores == "store" and store is not None:
            sink = ZarrSink(store((n, count), self.dtype))
        measured = spectrum.squares  # TSQR sees values as small as a second pass does.
        in_doubt = accuracy.single or (self.plan.method is not TSQR_64 and not accuracy.meets(self.options.tol))
        if sink or in_doubt:
            measured = multiply(
                self.reader, scorer.score, sink or Discard(), self.dtype, "Scores" if sink else "Checking"
            )
        accuracy = self._checked(accuracy, measured[:solved], components, features)
        return accuracy, components, lazy_scores(self.reader, scorer) if self.plan.scores == "lazy" else scores

    def _wide(self, found: Decomposition, accuracy: Accuracy) -> tuple[Accuracy, Array, Any]:
        """The spectrum's vectors give the scores; the second pass gives the components."""
        features, spectrum, count, _ = found
        (n, p), solved = self.plan.shape, len(spectrum.squares)
        vectors, components = np.zeros((n, count)), np.empty((p, count))
        vectors[:, :solved] = spectrum.vectors
        product = partial(loadings, Scaling.of(self.options), vectors.astype(self.plan.precision, copy=False))
        measured = multiply(self.reader, product, ArraySink(components), np.float64, "Components")[:solved]
        accuracy = self._checked(accuracy, measured, components, features)
        orthonormalise(components[:, :solved], (measured == 0) | (np.arange(solved) >= found.rank), features.live)
        components *= (flips := signs(components))
        _add_constant_features(components, solved, features)
        vectors[:, :solved] *= np.sqrt(accuracy.squares) * flips[:solved]
        return accuracy, components, vectors.astype(self.dtype) if self.options.scores else None

    def _checked(self, accuracy: Accuracy, measured: Array, components: Array, features: Features) -> Accuracy:
        accuracy = accuracy.checked(measured, components, features, self.options.tol)
        self._require(accuracy.meets(self.options.tol))
        return accuracy

    def _require(self, accurate: bool) -> None:
        if not (accurate or self.last):
            raise _InaccurateError


def _add_constant_features(components: Array, solved: int, features: Features) -> None:
    """Once the features that vary are used up, each further component is one of the constant ones."""
    extra = np.arange(solved, components.shape[1])
    components[np.flatnonzero(~features.live & ~features.masked)[: len(extra)], extra] = 1
