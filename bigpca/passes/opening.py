"""The start of every call: open the data, stack a list, and join a sample sheet."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.engine import local_resources
from bigpca.errors import BigPCAError, warn
from bigpca.matrix import Matrix, Source, arrange
from bigpca.matrix.stacking import stack
from bigpca.matrix.weights import checked_weights, with_weights
from bigpca.passes.holes import check_holes
from bigpca.passes.resuming import source_token
from bigpca.passes.session import Session
from bigpca.paths import is_path
from bigpca.sources import join_metadata, open_source
from bigpca.stores import Compressed, InMemory, Store
from bigpca.stores.computed import portable

_COPIES_TO_SEND = 3  # In the graph, serialised, and on the scheduler.


def open_matrix(session: Session, data: Any) -> Matrix:
    source = open_data(session, data)
    axis = 0 if is_list(data) else _axis(session, source)
    return annotated_matrix(session, source, axis, session.options.observations, session.options.features)


def open_data(session: Session, data: Any) -> Source:
    """A list of inputs becomes one source, with its observations along the first axis."""
    if not is_list(data):
        return _placed(session, [_open(session, data, 0)])[0]
    if not data or not all(map(_is_input, data.values() if isinstance(data, Mapping) else data)):
        raise BigPCAError(
            f"bigpca reads a {type(data).__name__} as several inputs to stack, each a path or a matrix. "
            "For a table of numbers, give numpy.array(data) or pandas.DataFrame(data)."
        )
    named = (
        list(data.items()) if isinstance(data, Mapping) else [(_name(*entry), entry[1]) for entry in enumerate(data)]
    )
    sources: list[Source] = []
    memory = session.engine.resources.memory
    for _, part in named:
        sources.append(_open(session, part, sum(source.held for source in sources)))
    share, library = max(0, memory - sum(s.held for s in sources)) // 3 // len(sources), max(s.library for s in sources)
    sources = _placed(session, [replace(source, library=0) for source in sources])
    parts = [
        session.by_rows(_checked(session, arrange(source, _axis(session, source))), 1, share) for source in sources
    ]
    return replace(stack(parts, [str(name) for name, _ in named]), library=library)


def annotated_matrix(session: Session, source: Source, axis: int, observations: Any, features: Any) -> Matrix:
    """The sample sheet is joined first, so that a subset can name its columns."""
    options, check = session.options, None
    if options.metadata is not None:
        source, check = join_metadata(source, axis, options.metadata, options.storage_options)
    matrix = arrange(with_weights(source, axis, options.weights, options.feature_weights), axis, observations, features)
    if check:
        check(matrix.observations.chosen)
    return _checked(session, checked_weights(matrix, options.weights is not None, options.feature_weights is not None))


def _open(session: Session, data: Any, taken: int) -> Source:
    source = open_source(data, session.options, session.engine.resources.memory, taken)
    if not _is_local(source.store):
        session.engine.check_seen(source.paths)
    if session.options.checkpoint is not None and not session.forecast:
        session.tokens.append(source_token(source, is_path(data)))
    return source


def _checked(session: Session, matrix: Matrix) -> Matrix:
    if not session.forecast:
        check_holes(matrix, session.engine, session.options.allow_holes)
    return matrix


def _axis(session: Session, source: Source) -> int:
    options, shape = session.options, source.store.shape
    if options.samples_are_fewer and source.is_table and not options.transpose and options.observation_dim is None:
        if shape[0] > shape[1] and not session.forecast:
            warn(f"The {shape[1]:,} columns were taken as the samples. If the rows are, set observation_dim=0.")
        return int(shape[0] > shape[1])
    return source.observation_axis(options.observation_dim, options.transpose)


def _placed(session: Session, sources: list[Source]) -> list[Source]:
    """Data in the caller's memory goes to a cluster only if the budget allows; else threads work on it here."""
    resources = session.engine.resources
    sending = [_COPIES_TO_SEND * source.store.nbytes * _is_local(source.store) for source in sources]
    if resources.shared:
        return sources
    if 2 * sum(sending) > resources.memory:
        session.engine = session.engine_for(local_resources(session.options.budget))
        return sources
    return [
        replace(source, store=portable(source.store), held=source.held + size) if size else source
        for source, size in zip(sources, sending, strict=True)
    ]


def _is_local(store: Store) -> bool:
    return isinstance(store.data if isinstance(store, Compressed) else store, InMemory)


def is_list(data: Any) -> bool:
    return isinstance(data, list | tuple) or type(data) is dict


def _is_input(data: Any) -> bool:
    return not (is_list(data) or isinstance(data, int | float | np.number) or getattr(data, "ndim", 2) < 2)


def _name(number: int, data: Any) -> str:
    return str(data) if is_path(data) else str(number)
