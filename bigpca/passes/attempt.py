"""One method's passes, from the moments to the scores."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted
from bigpca.passes.accuracy import Accuracy
from bigpca.passes.decomposition import Decomposition, component_count, decompose
from bigpca.passes.features import Features, Scaling, describe
from bigpca.passes.iteration import leading_spectrum
from bigpca.passes.moments import summarise
from bigpca.passes.products import Scorer, column_basis, lazy_scores, loadings, multiply
from bigpca.passes.reader import Reader
from bigpca.passes.sinks import ArraySink, Discard, Sink, ZarrSink
from bigpca.planning import Plan, Planner, score_dtype
from bigpca.planning.planner import FIRST_GUESS
from bigpca.solvers import TSQR_64, Method, Wanted
from bigpca.solvers.vectors import orthonormalise, signs
from bigpca.summaries import Scatter

_LARGEST_KEPT = 1000  # Features.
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
    summary: Scatter | None = None


class InaccurateError(Exception):
    """A method missed the tolerance, and a better one is left. Its vectors may give that a start."""

    def __init__(self, vectors: Array | None) -> None:
        self.vectors = vectors


class Attempt:
    """All the passes with one method. If the last method is a factor, its answer stands, whatever its error."""

    def __init__(self, reader: Reader, planner: Planner, plan: Plan, last: bool) -> None:
        self.reader, self.planner, self.plan, self.last = reader, planner, plan, last
        self.options, self.dtype = planner.options, score_dtype(planner.matrix.input_dtype)
        # An iteration's variances come from the last pass. In float32, many tiny terms beside a large one vanish.
        self.precision = "float64" if plan.method.iterates else plan.route.tiler.dtype.name
        self.scaling = Scaling.of(self.options, planner.matrix.labels)
        self.summary: Scatter | None = None
        self.sparse = bool(planner.matrix.sparsity) and plan.route.tiler.form != "dense"

    def run(self, store: ScoreStore | None, start: Array | None) -> Solution:
        method = self.plan.method
        self.reader.follow(self.plan.route)
        found = self._iterate(start) if method.iterates else self._factor()
        self.vectors = found.spectrum.vectors if method.iterates else None
        accuracy = found.accuracy(method, self.plan.n_tiles)
        self._require(not accuracy.hopeless(self.options.tol, found.features), accuracy)
        if self.options.share:
            self._replan(found.n_components)
        accuracy, components, scores = (
            self._by_rows(found, accuracy, store)
            if self.plan.route.tiler.by_rows
            else self._by_columns(found, accuracy)
        )
        return _solution(method, found, accuracy, components)._replace(scores=scores, summary=self.summary)

    def _factor(self) -> Decomposition:
        solver = self.plan.method.solver
        moments, factor = summarise(self.reader, solver.summary, self.scaling, self.plan.precision)
        by_rows = self.plan.route.tiler.by_rows
        if self.options.keeps_summary and by_rows and len(factor.matrix) <= _LARGEST_KEPT:
            self.summary = Scatter(moments, type(factor)(factor.matrix.copy("F")))
        return decompose(moments, factor, solver, self.planner.matrix, self.options, by_rows)

    def _iterate(self, start: Array | None) -> Decomposition:
        """For a share of the variance, ask for twice as many components until they reach it."""
        options, moments = self.options, summarise(self.reader, None, self.scaling)[0]
        features = describe(moments, self.scaling, self.planner.matrix)
        count = component_count(features, moments.n, options)
        wanted = Wanted(min(count, int(features.live.sum())), options.share and options.share * features.total)
        tried = min(wanted.most, FIRST_GUESS if start is None else start.shape[1]) if options.share else wanted.most
        while True:
            if options.share:
                self._replan(tried)
            spectrum = leading_spectrum(self.reader, self.plan, features, tried, options, start)
            if (enough := wanted.among(spectrum.squares)) <= tried:
                return Decomposition(
                    features, spectrum.leading(enough), enough if options.share else count, moments.n - options.center
                )
            tried, start = min(2 * tried, wanted.most), None

    def _replan(self, count: int) -> None:
        self.plan = self.planner.plan(self.plan.method, count)
        self.reader.follow(self.plan.route)

    def _by_rows(
        self, found: Decomposition, accuracy: Accuracy, store: ScoreStore | None
    ) -> tuple[Accuracy, Array, Any]:
        """The spectrum's vectors are the components; the second pass gives the scores."""
        features, spectrum, count, _ = found
        n, solved, components = self.plan.shape[0], len(spectrum.squares), _components(found)
        scorer = Scorer(components, features, self.precision, self.dtype, self.sparse)

        scores, sink = place_for_scores(self.plan.scores, (n, count), self.dtype, store)
        measured = spectrum.squares  # TSQR sees values as small as a second pass does.
        in_doubt = accuracy.single or (self.plan.method is not TSQR_64 and not accuracy.meets(self.options.tol))
        if sink or in_doubt:
            label = "Scores" if sink else "Checking"
            measured = multiply(
                self.reader, scorer, sink or Discard(), self.dtype, label, components, self.scaling.rows
            )
        accuracy = self._checked(accuracy, measured[:solved], components, features)
        return accuracy, components, lazy_scores(self.reader, scorer) if self.plan.scores == "lazy" else scores

    def _by_columns(self, found: Decomposition, accuracy: Accuracy) -> tuple[Accuracy, Array, Any]:
        """The spectrum's vectors give the scores; the second pass gives the components."""
        features, spectrum, count, _ = found
        (n, p), solved = self.plan.shape, len(spectrum.squares)
        vectors, components = np.zeros((n, count)), np.empty((p, count))
        vectors[:, :solved] = spectrum.vectors
        product = partial(loadings, self.scaling, column_basis(vectors, self.precision, self.sparse))
        measured = multiply(self.reader, product, ArraySink(components), np.float64, "Components", vectors)[:solved]
        accuracy = self._checked(accuracy, measured, components, features)
        orthonormalise(components[:, :solved], (measured == 0) | (np.arange(solved) >= found.rank), features.live)
        components *= (flips := signs(components))
        _add_constant_features(components, solved, features)
        lengths = np.sqrt(accuracy.squares)
        vectors[:, :solved] *= lengths * flips[:solved]
        if spectrum.residuals is not None:  # With these, the scores are the data times the components, as in `project`.
            rows, weights = spectrum.residuals
            sure = accuracy.squares > accuracy.uncertainty
            vectors[:, :solved] += rows.T @ (weights * np.divide(flips[:solved], lengths, out=0 * lengths, where=sure))
        if len(self.scaling.rows):
            vectors /= np.sqrt(self.scaling.rows[:, None])
        return accuracy, components, vectors.astype(self.dtype) if self.options.scores else None

    def _checked(self, accuracy: Accuracy, measured: Array, components: Array, features: Features) -> Accuracy:
        accuracy = accuracy.checked(measured, components, features, self.options.tol, self.precision)
        self._require(accuracy.meets(self.options.tol), accuracy)
        return accuracy

    def _require(self, accurate: bool, accuracy: Accuracy) -> None:
        if not (accurate or self.last):
            raise InaccurateError(self.vectors)
        if not accurate and self.plan.method.iterates:
            good = int(np.argmax(accuracy.relative > self.options.tol))
            raise BigPCAError(
                f"The Krylov solver cannot converge to tol={self.options.tol:g} past the first "
                f"{counted(good, 'component')}: the others are too small beside the first for float64 products. "
                'Ask for fewer, raise tol=, or use solver="tsqr".'
            )


def solution_of_spectrum(found: Decomposition, method: Method) -> Solution:
    """For a factor over the features that comes without its data."""
    return _solution(method, found, found.accuracy(method, 1), _components(found))


def _solution(method: Method, found: Decomposition, accuracy: Accuracy, components: Array) -> Solution:
    padding = (0, found.n_components - len(accuracy.squares))
    squares, error = np.pad(accuracy.squares, padding), np.pad(accuracy.relative, padding)
    return Solution(method, found.features, squares, error, components, None)


def _components(found: Decomposition) -> Array:
    features, spectrum, count, _ = found
    components = np.zeros((len(features.live), count))
    components[features.live, : len(spectrum.squares)] = spectrum.vectors * signs(spectrum.vectors)
    _add_constant_features(components, len(spectrum.squares), features)
    return components


def place_for_scores(
    place: str, shape: tuple[int, int], dtype: Any, store: ScoreStore | None
) -> tuple[Any, Sink | None]:
    """Their array, if they go to memory, and their sink, if they are computed now."""
    if place == "memory":
        return (scores := np.empty(shape, dtype)), ArraySink(scores)
    return None, ZarrSink(store(shape, dtype)) if place == "store" and store is not None else None


def _add_constant_features(components: Array, solved: int, features: Features) -> None:
    """Once the features that vary are used up, each further component is one of the constant ones."""
    extra = np.arange(solved, components.shape[1])
    components[np.flatnonzero(~features.live & ~features.masked)[: len(extra)], extra] = 1
