"""Regularised iterative PCA (Josse and Husson, 2012): fit the completed data, complete it from the fit, and repeat.

Given a model, each row's gaps are solved for exactly, so nothing is held from one round to the next but the model.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from bigpca.blocks import Array
from bigpca.engine import Engine, blas_threads_for
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.passes.census import Census
from bigpca.passes.filling import Model, completed, with_means
from bigpca.passes.reader import Reader
from bigpca.passes.session import Session
from bigpca.passes.solve import solve
from bigpca.planning import Planner
from bigpca.solvers.fixed_point import Anderson

MOST_ROUNDS = 500


def model_size(options: Options, n: int, p: int) -> int:
    """Some dimensions must be left over, to tell the noise."""
    most = min(n - 1, p) - 1
    if not 1 <= (options.count or 0) <= most:
        remedy = (
            f"Set n_components= to a count from 1 to {most}, best a small one" if most > 0 else 'Use missing="mean"'
        )
        raise BigPCAError(
            f'missing="impute" predicts the gaps from a few components of {counted(n, "observation")} by '
            f"{counted(p, 'usable feature')}. {remedy}."
        )
    return options.count or 0


def noise_variance(variances: Array, total: float, n: int, p: int) -> float:
    """That which all but the last of these variances leave, for each degree of freedom; at most the last."""
    count = len(variances) - 1
    rest = max(0.0, total - variances[:count].sum())
    return min(variances[count], n * p / min(p, n - 1) * rest / ((n - 1 - count) * (p - count)))


def impute(session: Session, by_rows: Matrix, census: Census) -> Model:
    options, n, p = session.options, by_rows.shape[0], int((census.observed.m2 != 0).sum())
    count = model_size(options, n, p)
    # Components, and not only their variances, must be right to the tolerance.
    inner = replace(
        options, n_components=count + 1, scores=False, out=None, clip=None, tol=max(100 * options.tol**2, 1e-12)
    )
    engine = Engine(session.engine.resources, False)
    engine.checkpoint = session.engine.checkpoint

    def refit(model: Model) -> Model:
        matrix = (
            completed(by_rows, model, unknown_unstored=False)
            if model.loadings.size
            else with_means(by_rows, model.center)
        )
        with Reader(matrix, engine) as reader, blas_threads_for(n * p):
            found = solve(reader, Planner(matrix, inner, engine.resources), None)
        features, variances = found.features, found.squares / (n - options.ddof)
        noise = noise_variance(variances, features.total / (n - options.ddof), n, p)
        return Model.of_spectrum(features.center, features.scale, found.components[:, :count], variances[:count], noise)

    return converged(session, refit, refit(Model.of_means(census.means)), census)


def converged(session: Session, refit: Callable[[Model], Model], model: Model, census: Census) -> Model:
    observed, options, mixer = census.observed, session.options, Anderson()
    units = np.sqrt(np.divide(observed.m2, observed.weight, out=np.ones(len(observed.m2)), where=observed.m2 > 0))
    pack, first = partial(_packed, model, units), model
    with session.engine.rounds("Imputing") as report:
        for _ in range(MOST_ROUNDS):
            if session.engine.checkpoint is not None:
                session.engine.checkpoint.next_key(*model)
            following = turned_towards(refit(model), model, units)
            state, step = pack(model), pack(following) - pack(model)
            leap = mixer.next(state, step)
            report(change := max(np.abs(step).max(), np.abs(leap - state).max() / 10))
            if change <= options.tol:
                return following
            model = _unpacked(first, units, leap)
    raise BigPCAError(
        f"The imputation did not settle in {MOST_ROUNDS} rounds: it still changes by {change:.0e}, as happens when "
        "components are mostly noise. Ask for fewer, or raise tol=."
    )


def turned_towards(model: Model, other: Model, units: Array) -> Model:
    """Any rotation of the loadings is the same model."""
    ours, theirs = (m.loadings * (m.scale / units)[:, None] for m in (model, other))
    left, _, right = np.linalg.svd(ours.T @ theirs)
    return model._replace(loadings=model.loadings @ left @ right)


def _packed(first: Model, units: Array, model: Model) -> Array:
    """Numbers of about one size, in which any mixture of models is a model."""
    center, scale = np.nan_to_num(model.center - first.center) / units, np.log(model.scale / first.scale)
    rows = np.column_stack([center, scale, model.loadings * (model.scale / units)[:, None]])
    return np.append(rows.ravel(), np.sqrt(model.noise / first.noise))


def _unpacked(first: Model, units: Array, state: Array) -> Model:
    rows = state[:-1].reshape(len(units), -1)
    scale = first.scale * np.exp(np.clip(rows[:, 1], -9, 9))
    loadings = rows[:, 2:] * (units / scale)[:, None]
    noise = max(first.noise * state[-1] ** 2, 1e-12 * np.square(loadings).sum(axis=0).max())
    return Model(first.center + rows[:, 0] * units, scale, loadings, float(noise))
