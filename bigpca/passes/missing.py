"""What ``missing=`` makes of a matrix, before any step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix import Matrix
from bigpca.passes.census import Census, plan_census, take_census
from bigpca.passes.features import Scaling
from bigpca.passes.filling import Model, completed, with_means
from bigpca.passes.imputing import impute, model_size
from bigpca.passes.preparing import spare_memory
from bigpca.passes.session import Session
from bigpca.steps import Step

IMPUTING_PASSES = 20
_LEAST_SHARE, _FEWEST = 0.1, 3  # To be left after dropping.


class Settled(NamedTuple):
    """``given`` is the matrix less what was dropped, and ``filled`` that without gaps, where a model fills them."""

    given: Matrix
    filled: Matrix
    model: Model | None = None
    census: Census | None = None  # Where unstored entries are unknown, and the model is yet to be fitted.


def settle(session: Session, matrix: Matrix, steps: Sequence[Step]) -> Settled:
    options, (n, p) = session.options, matrix.shape
    if options.unstored == "missing" and (steps or not matrix.sparsity):
        raise BigPCAError(
            'unstored="missing" is for a sparse matrix, without steps or clip. Mark the gaps of a dense one with NaN, '
            "and apply any steps to the stored values yourself."
        )
    if options.missing == "raise":
        return Settled(matrix, matrix)
    count = model_size(options, n, p) if options.missing == "impute" else 0
    if count and options.unstored == "zero":
        matrix = session.by_rows(matrix, IMPUTING_PASSES)
    elif matrix.tall and not matrix.sparsity:  # One read can serve the census and the fit.
        matrix = session.by_rows(matrix, 3, spare_memory(session, matrix) // 2)
    if session.forecast:
        plan_census(session, matrix, options.missing == "drop")
        if count and options.unstored == "zero":
            return Settled(matrix, completed(matrix, Model(np.zeros(p), np.ones(p), np.zeros((p, count)), 1), False))
        return Settled(matrix, with_means(matrix, np.zeros(p)) if options.missing == "mean" else matrix)
    census = take_census(session, matrix, Scaling.of(options, matrix.labels).rows, options.missing == "drop")
    if census.masked.all():
        return Settled(matrix, matrix)  # The fit says what is wrong.
    if options.missing == "drop":
        matrix = matrix.narrowed(complete_rows(matrix, census.row_gaps > census.masked.sum(), census))
    if options.missing == "drop_features":
        matrix = _without_features(matrix, (census.observed.gaps > 0) & ~census.masked, census)
    if options.missing.startswith("drop"):
        return Settled(matrix, matrix)
    if steps and census.masked.any():  # Steps take no NaN.
        matrix = matrix.narrowed(features=~census.masked)
        census = census.unmasked()
    if options.missing == "mean":
        filled = with_means(matrix, census.means) if census.observed.gaps.any() else matrix
        return Settled(matrix, filled, Model.of_means(census.means))
    if options.unstored == "missing":
        return Settled(matrix, matrix, census=census)
    first = next((step for step in steps if step.needs_counts or step.changes_values), None)
    model = impute(session, matrix, census)._replace(counts=first is not None and first.needs_counts)
    return Settled(matrix, completed(matrix, model, False), model)


def complete_rows(matrix: Matrix, incomplete: Array, census: Census, fitting: bool = True) -> Array:
    """Their mask, once the user has been told of the others."""
    n, dropped = len(incomplete), np.flatnonzero(incomplete)
    if not len(dropped):
        return ~incomplete
    if n - len(dropped) < (max(_FEWEST, _LEAST_SHARE * n) if fitting else 1):
        worst = np.argsort(-census.observed.gaps * ~(census.masked & fitting), kind="stable")[:3]
        raise BigPCAError(
            f"Only {n - len(dropped):,} of {counted(n, 'observation')} are complete. The most gaps are in "
            f"{listing([matrix.labels.feature_name(j) for j in worst if census.observed.gaps[j]])}. "
            'Leave such features out with features=, or set missing="impute" or "mean".'
        )
    names = listing([matrix.labels.observation_name(row) for row in dropped[:8]], len(dropped))
    warn(f"{len(dropped):,} of {counted(n, 'observation')} had gaps, and were left out: {names}.")
    return ~incomplete


def _without_features(matrix: Matrix, incomplete: Array, census: Census) -> Matrix:
    p, dropped = int((~census.masked).sum()), np.flatnonzero(incomplete)
    if not len(dropped):
        return matrix
    if p - len(dropped) < max(1, _LEAST_SHARE * p):
        raise BigPCAError(
            f"Only {p - len(dropped):,} of {counted(p, 'feature')} are complete. Leave out the observations with the "
            'most gaps with observations=, or set missing="impute" or "mean".'
        )
    names = listing([matrix.labels.feature_name(j) for j in dropped[:8]], len(dropped))
    warn(f"{len(dropped):,} of {counted(p, 'feature')} had gaps, and were left out: {names}.")
    return matrix.narrowed(features=~incomplete)
