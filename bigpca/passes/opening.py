"""The start of every call: open the data, join a sample sheet, and take the subsets."""

from dataclasses import replace
from typing import Any

from bigpca.blocks.compiling import load_compiler
from bigpca.matrix import Matrix, Source, arrange
from bigpca.matrix.arrange import units_of
from bigpca.matrix.fields import stack_observations
from bigpca.matrix.weights import checked_weights, with_weights
from bigpca.passes.holes import checked_for_holes
from bigpca.passes.inputs import axis_of, open_one
from bigpca.passes.lists import is_list, open_list
from bigpca.passes.session import Session
from bigpca.paths import matches
from bigpca.sources import join_metadata


def open_matrix(session: Session, data: Any) -> Matrix:
    source = open_data(session, data)
    return annotated_matrix(
        session, source, axis_of(session, source), session.options.observations, session.options.features
    )


def open_data(session: Session, data: Any) -> Source:
    """Several inputs or variables become one source, and several dimensions of observations one dimension."""
    pattern = matches(data, session.options.storage_options)
    source = open_list(session, pattern or data, bool(pattern)) if pattern or is_list(data) else open_one(session, data)
    # A budget loads it anyway, so that a trial on a few rows leaves the real call nothing to load.
    if not (source.is_table or session.forecast) or session.options.memory is not None:
        load_compiler()
    session.units, dims = units_of(source.quantities), session.options.observation_dim
    if dims is None and set(fitted := session.options.fitted_dims) < set(source.names or ()):
        dims = fitted
    if isinstance(dims, list | tuple) and len(dims) > 1:
        source, session.observation_grid = stack_observations(source, dims)
        source = replace(source, fixed_axis=0)
    return source


def annotated_matrix(session: Session, source: Source, axis: int, observations: Any, features: Any) -> Matrix:
    """The sample sheet is joined first, so that a subset can name its columns."""
    options, check = session.options, None
    if options.metadata is not None:
        source, check = join_metadata(source, axis, options.metadata, options.storage_options)
    matrix = arrange(with_weights(source, axis, options.weights, options.feature_weights), axis, observations, features)
    if check:
        check(matrix.observations.chosen)
    return checked_for_holes(
        session, checked_weights(matrix, options.weights is not None, options.feature_weights is not None)
    )
