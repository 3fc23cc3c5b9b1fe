"""Fit with the fastest method, and again with the next for as long as the error is over the tolerance."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, BudgetError, counted
from bigpca.options import Options
from bigpca.passes.accuracy import Accuracy
from bigpca.passes.features import Features, Scaling, describe
from bigpca.passes.moments import summarise, summarise_rows
from bigpca.passes.products import Scorer, lazy_scores, loadings, multiply
from bigpca.passes.reader import Reader
from bigpca.passes.sinks import ArraySink, Discard, Sink, ZarrSink
from bigpca.planning import Plan, Planner
from bigpca.solvers import GRAM_64, TSQR_64, Method, Spectrum, Wanted
from bigpca.solvers.vectors import orthonormalise, signs
from bigpca.stores import Computed
from bigpca.summaries import Factor, Moments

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


class _Factored(NamedTuple):
    features: Features
    spectrum: Spectrum
    n_components: int  # Components to give. Any beyond the spectrum's are constant features, one each.
    rank: int


def solve(reader: Reader, planner: Planner, store: ScoreStore | None) -> Solution:
    methods = planner.methods()
    reader.follow((plan := planner.first(methods)).route)
    methods = _promising(reader, planner, methods[methods.index(plan.method) :])
    while True:
        try:
            plan = planner.first(methods)
        except BudgetError as error:
            reason = f"To get its smallest variances within tol={planner.options.tol:g}, the data needs {methods[0]}."
            raise BudgetError(f"{reason} {error}", error.needed) from error
        methods = methods[methods.index(plan.method) + 1 :]
        if (solution := _attempt(reader, planner, plan, store, last=not methods)) is not None:
            return solution


def _attempt(reader: Reader, planner: Planner, plan: Plan, store: ScoreStore | None, last: bool) -> Solution | None:
    """Run both passes with one method. None means that it was not accurate enough."""
    options, method = planner.options, plan.method
    reader.follow(plan.route)
    factored = _decompose(summarise(reader, method.solver.summary, _scaling(options)), planner, method)
    if factored is None:
        return None
    accuracy = _predict(factored, method, plan)
    if not last and accuracy.hopeless(options.tol, factored.features):
        return None
    if options.share:
        reader.follow((plan := planner.plan(method, factored.n_components)).route)
    finish = _finish_tall if planner.matrix.tall else _finish_wide
    accuracy, components, scores = finish(reader, planner, plan, factored, accuracy, store)
    if not last and not accuracy.meets(options.tol):
        return None
    squares, error = np.zeros((2, factored.n_components))
    squares[: len(accuracy.squares)] = np.where(accuracy.null, 0, accuracy.squares)
    error[: len(accuracy.squares)] = accuracy.relative
    return Solution(method, factored.features, squares, error, components, scores() if scores else None)


def _promising(reader: Reader, planner: Planner, methods: list[Method]) -> list[Method]:
    """Skip the methods that fail on the first tile, where that is a fair sample and cheap to read."""
    route, (n, p), store = reader.route, planner.matrix.shape, planner.matrix.store
    cheap = route.copy or route.sweep.slab_rows or (not isinstance(store, Computed) and route.sweep.grid.n_boxes >= 20)
    if len(methods) == 1 or not cheap or not 4 * p <= route.tiler.length <= n / 50:
        return methods
    sample = reader.sample(partial(summarise_rows, GRAM_64.solver.summary, p), np.float64)
    try:
        factored = _decompose(sample, planner, GRAM_64)
    except BigPCAError:  # The whole matrix may be fine, and if not, the full pass gives the right counts.
        return methods
    if factored is None or sample.moments.n < 4 * p:
        return methods
    plan = planner.first(methods)
    tol, features = planner.options.tol, factored.features
    failing = [m for m in methods[:-1] if _predict(factored, m, plan).hopeless(tol, features)]
    return [method for method in methods if method not in failing]


def _scaling(options: Options) -> Scaling:
    return Scaling(options.center, options.scale, options.ddof)


def _decompose(summaries: tuple[Moments, Factor], planner: Planner, method: Method) -> _Factored | None:
    """The spectrum of the first pass's factor, or None if float32 overflowed."""
    moments, factor = summaries
    options, n = planner.options, moments.n
    features = describe(moments, _scaling(options), planner.matrix)
    if planner.matrix.tall:
        if not options.center:
            factor.add_row(n**0.5 * moments.mean)
        factor = factor.weighted(features.weights)
    if not np.isfinite(factor.matrix.trace()):
        return None
    live, present = int(features.live.sum()), int((~features.masked).sum())
    varying = min(n, live if options.scale else present)
    available = min(n, present) if options.center else varying
    count = options.count or min(varying, options.at_most or varying)
    if count > available:
        raise BigPCAError(
            f"n_components={count} is too many: the data has only {counted(available, 'usable feature')}, "
            f"and the others are missing throughout or cannot be scaled. Ask for {available} or fewer."
        )
    wanted = Wanted(min(count, live), options.share and options.share * features.total)
    spectrum = method.solver.decompose(factor, wanted)
    return _Factored(features, spectrum, len(spectrum.squares) if options.share else count, n - options.center)


def _predict(factored: _Factored, method: Method, plan: Plan) -> Accuracy:
    n_tiles = -(-max(plan.shape) // plan.route.tiler.length)
    return Accuracy.predicted(factored.spectrum, method, factored.features, n_tiles, factored.rank)


# The checked accuracy, the components, and a function that gives the scores once the method is accepted.
_Finished = tuple[Accuracy, Array, Callable[[], Any] | None]


def _finish_tall(
    reader: Reader, planner: Planner, plan: Plan, factored: _Factored, accuracy: Accuracy, store: ScoreStore | None
) -> _Finished:
    """The spectrum's vectors are the components; the second pass gives the scores."""
    features, spectrum, count, _ = factored
    (n, p), found, tol, dtype = plan.shape, len(spectrum.squares), planner.options.tol, planner.score_dtype
    components = np.zeros((p, count))
    components[features.live, :found] = spectrum.vectors * signs(spectrum.vectors)
    _add_constant_features(components, found, features)
    scorer = Scorer.of(components, features.center, features.scale, plan.precision, dtype)

    scores = np.empty((n, count), dtype) if plan.scores == "memory" else None
    sink: Sink = Discard() if scores is None else ArraySink(scores)
    if plan.scores == "store" and store is not None:
        sink = ZarrSink(store((n, count), dtype))
    measured = spectrum.squares  # TSQR sees values as small as a second pass does.
    in_doubt = accuracy.single or (plan.method is not TSQR_64 and not accuracy.meets(tol))
    if in_doubt or not isinstance(sink, Discard):
        measured = multiply(reader, scorer.score, sink, dtype, "Checking" if isinstance(sink, Discard) else "Scores")[
            :found
        ]
    accuracy = accuracy.checked(measured, components, features, tol)
    return accuracy, components, partial(lazy_scores, reader, scorer) if plan.scores == "lazy" else lambda: scores


def _finish_wide(
    reader: Reader, planner: Planner, plan: Plan, factored: _Factored, accuracy: Accuracy, store: ScoreStore | None
) -> _Finished:
    """The spectrum's vectors give the scores; the second pass gives the components."""
    features, spectrum, count, _ = factored
    (n, p), found, options = plan.shape, len(spectrum.squares), planner.options
    vectors, components = np.zeros((n, count)), np.empty((p, count))
    vectors[:, :found] = spectrum.vectors
    product = partial(loadings, _scaling(options), vectors.astype(plan.precision, copy=False))
    measured = multiply(reader, product, ArraySink(components), np.float64, "Components")[:found]
    accuracy = accuracy.checked(measured, components, features, options.tol)
    if accuracy.single and not accuracy.meets(options.tol):
        return accuracy, components, None
    orthonormalise(components[:, :found], accuracy.null | (measured == 0), features.live)
    components *= (flips := signs(components))
    _add_constant_features(components, found, features)
    vectors[:, :found] *= np.where(accuracy.null, 0, np.sqrt(spectrum.squares)) * flips[:found]
    return accuracy, components, partial(vectors.astype, planner.score_dtype) if options.scores else None


def _add_constant_features(components: Array, found: int, features: Features) -> None:
    """Once the features that vary are used up, each further component is one of the constant ones."""
    extra = np.arange(found, components.shape[1])
    components[np.flatnonzero(~features.live & ~features.masked)[: len(extra)], extra] = 1
