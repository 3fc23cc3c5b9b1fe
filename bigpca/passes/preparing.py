"""Fit the steps, one after another, and give the matrix that applies them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bigpca.errors import BigPCAError, BudgetError, size_text
from bigpca.matrix import Matrix
from bigpca.options import Options
from bigpca.passes.session import Session
from bigpca.planning import Planner
from bigpca.result.steps import as_json
from bigpca.steps import Data, FilterCells, FilterGenes, Step
from bigpca.steps.chain import Applied, check_annotations
from bigpca.steps.clipping import Clip

_SOLVER_PASSES = 8  # Where the solver keeps no copy of its own, as many as Krylov might make.


class Prepared(NamedTuple):
    """``reads`` counts those of the input so far. Once it is ``copied``, there will be no more."""

    matrix: Matrix
    applied: Sequence[Applied] = ()
    reads: int = 0
    copied: bool = False


def steps_of(options: Options) -> list[Step]:
    given = options.steps
    steps = [given] if isinstance(given, Step | str | type) else [] if given is None else given
    if not isinstance(steps, list | tuple) or not all(isinstance(step, Step) for step in steps):
        if isinstance(given, dict):
            raise BigPCAError("steps= was given a dict. A recipe holds several arguments: pca(data, **recipe(name)).")
        raise BigPCAError(
            f"steps={given!r} is not valid. Give instances from bigpca.steps, as in [Normalize(1e4), Log1p()]."
        )
    for step in steps:
        as_json(step, step.parameters())
    clip = [] if options.clip is None else [Clip(options.clip, options.center, bool(options.scale), options.ddof)]
    return [*steps, *clip]


def prepare(session: Session, matrix: Matrix, steps: Sequence[Step]) -> Prepared:
    if not steps:
        return Prepared(matrix)
    Planner(matrix, session.options, session.engine.resources)  # It refuses what no step could mend.
    return _prepare(session, matrix, steps, _room(session, matrix, steps))


def _room(session: Session, matrix: Matrix, steps: Sequence[Step]) -> int:
    """The memory that the solver is expected to leave. A job that cannot fit is refused here, before any read."""
    foreign = any(step.passes and not type(step).__module__.startswith("bigpca.") for step in steps)
    filtered = any(isinstance(step, FilterCells | FilterGenes) for step in steps) and not session.forecast
    try:
        return _spare(session.forecasting(), matrix, steps)
    except BudgetError as error:
        if (filtered or foreign) and _can_start(session, matrix, steps):
            return 0  # What the steps really leave may fit.
        raise _whole_need(session, matrix, steps, error) from error
    except BigPCAError:
        if foreign:  # It may add what a later step asks for.
            return 0
        raise


def spare_memory(session: Session, matrix: Matrix) -> int:
    """What a fit of the matrix as it is would leave; nothing, if that would not fit."""
    try:
        return _spare(session.forecasting(), matrix, ())
    except BigPCAError:
        return 0


def _can_start(session: Session, matrix: Matrix, steps: Sequence[Step]) -> bool:
    try:
        _prepare(session.forecasting(), matrix, steps[:1], 0)
    except BudgetError:
        return False
    return True


def _spare(forecast: Session, matrix: Matrix, steps: Sequence[Step]) -> int:
    planner = Planner(_prepare(forecast, matrix, steps, 0).matrix, forecast.options, forecast.engine.resources)
    plan = planner.first(planner.methods())
    return plan.memory - max(forecast.usage.bound, plan.bound - plan.route.kept.bound)


def _whole_need(session: Session, matrix: Matrix, steps: Sequence[Step], error: BudgetError) -> BudgetError:
    """Each stage quotes its own need, so try each quote until one does for all."""
    resources, needed = session.engine.resources, error.needed
    for _ in range(0 if resources.worker_bound else len(steps) + 3):
        try:
            _spare(session.forecasting(needed), matrix, steps)
        except BudgetError as later:
            needed = later.needed
        else:
            return BudgetError(
                f"With its steps, this job needs {size_text(needed)} of memory, and the budget is "
                f'{size_text(resources.memory)}. Set memory="{size_text(needed)}" or more, '
                "or ask for fewer components, or take a subset.",
                needed,
            )
    return error


def _prepare(session: Session, matrix: Matrix, steps: Sequence[Step], room: int) -> Prepared:
    """``room`` is the memory that copies of the data may hold."""
    source, passes = matrix, _passes(matrix, steps)
    if any(step.passes or step.changes_values for step in steps):
        source = session.by_rows(matrix, passes, room // 2)
    copied = source.store is not matrix.store
    every = np.ones(matrix.shape[1], bool)
    data = Data(source, np.flatnonzero(every), every, partial(session.fold_rows, ""), doubts=session.doubts)
    applied, reads = [], int(copied)
    for number, step in enumerate(steps):
        if _worth_staging(data, steps[number:]):
            narrow = data.matrix()
            staged = session.by_rows(narrow, _passes(narrow, steps[number:]), room - (source.held - matrix.held))
            if staged.store is not narrow.store:
                data = Data(staged, np.flatnonzero(data.alive), data.alive, data.run)
                reads, copied = reads + (not copied), True
        if session.forecast and step.passes:
            session.route_for_step(data.matrix(), 64 * data.shape[1], 32 * data.shape[0])
        if not session.forecast:
            check_annotations(step, data.source.labels)
        data = replace(data, run=partial(session.fold_rows, step.name))
        data = data.after(step, step.forecast(data) if session.forecast else step.fit(data))
        applied.append(latest := data.applied[-1])
        if session.engine.checkpoint is not None:
            session.engine.checkpoint.next_key(
                latest.values, latest.kept, *latest.features.values(), data.source.observations.chosen
            )
        reads += 0 if copied else step.passes
    return Prepared(data.matrix(), applied, reads, copied)


def _passes(matrix: Matrix, steps: Sequence[Step]) -> int:
    """How often the matrix will be read, before some narrower copy takes over."""
    densified = matrix.sparsity and any(step.changes_values and not step.keeps_zeros for step in steps)
    return sum(step.passes for step in steps) + (_SOLVER_PASSES if densified else 1)


def _worth_staging(data: Data, steps: Sequence[Step]) -> bool:
    """Whether the features are now chosen, and few, and the next step would read all the others again for them."""
    step, narrow = steps[0], 2 * data.shape[1] <= data.source.shape[1]
    costly = step.passes or (step.changes_values and not step.keeps_zeros)
    return bool(narrow and costly and not any(later.selects for later in steps) and data.matrix().store.keepable)
