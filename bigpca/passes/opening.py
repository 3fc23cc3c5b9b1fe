"""The start of every call: open the data, stack a list, and join a sample sheet."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bigpca.blocks.compiling import load_compiler
from bigpca.engine import local_resources
from bigpca.errors import BigPCAError, warn
from bigpca.matrix import Matrix, Source, arrange
from bigpca.matrix.alike import TIMES, check_alike, stepping_date
from bigpca.matrix.fields import concatenate, join_variables, stack_observations, with_first_dim
from bigpca.matrix.stacking import stack
from bigpca.matrix.weights import checked_weights, with_weights
from bigpca.passes.holes import check_holes
from bigpca.passes.resuming import source_token
from bigpca.passes.session import Session
from bigpca.paths import is_path, matches
from bigpca.sources import join_metadata, open_source
from bigpca.sources.labelled import dataset_variables
from bigpca.stores import Compressed, InMemory, Store
from bigpca.stores.computed import portable

_COPIES_TO_SEND = 3  # In the graph, serialised, and on the scheduler.


def open_matrix(session: Session, data: Any) -> Matrix:
    source = open_data(session, data)
    return annotated_matrix(
        session, source, _axis(session, source), session.options.observations, session.options.features
    )


def open_data(session: Session, data: Any) -> Source:
    """Several inputs or variables become one source, and several dimensions of observations one dimension."""
    pattern = matches(data, session.options.storage_options)
    source = (
        _open_list(session, pattern or data, bool(pattern)) if pattern or is_list(data) else _open_one(session, data)
    )
    # A budget loads it anyway, so that a trial on a few rows leaves the real call nothing to load.
    if not (source.is_table or session.forecast) or session.options.memory is not None:
        load_compiler()
    session.units, dims = source.units, session.options.observation_dim
    if dims is None and set(fitted := session.options.fitted_dims) < set(source.names or ()):
        dims = fitted
    if isinstance(dims, list | tuple) and len(dims) > 1:
        source, session.observation_grid = stack_observations(source, dims)
        source = replace(source, fixed_axis=0)
    return source


def _open_one(session: Session, data: Any) -> Source:
    parts = _open_variables(session, data, 0)
    placed = _with_observations(session, _placed(session, [*parts.values()]), inputs=1)
    return _joined(session, dict(zip(parts, placed, strict=True)))


def _with_observations(session: Session, sources: list[Source], inputs: int) -> list[Source]:
    """A file of one time step has its observations' dimension only as a scalar coordinate."""
    options = session.options
    told = options.fitted_dims if options.observation_dim is None else options.observation_dim
    names = [*told] if isinstance(told, list | tuple) else [told]
    if not names and not options.transpose and inputs > 1:
        names = stepping_date(sources)
    if options.observation_dim is None and inputs == 1 and set(names) & set(sources[0].dims):
        return sources  # One member of a fitted ensemble has observations enough.
    for name in names[::-1]:
        if all(source.names and name in source.coords.coords and not source.coords[name].ndim for source in sources):
            sources = [with_first_dim(source, name) for source in sources]
    return sources


def _open_variables(session: Session, data: Any, taken: int) -> dict[Any, Source]:
    options = session.options
    names = options.array if options.array is not None else options.fitted_array
    if not isinstance(names, list | tuple) or (options.array is None and isinstance(data, xr.DataArray)):
        names = dataset_variables(data, options.observation_dim) if options.array is None and not names else []
        if len(names) < 2:
            return {None: _open(session, data, taken, names[0] if names else options.array)}
        session.options = replace(options, array=names)  # It is recorded, for `project` to read the same.
    if not names or len(set(names)) < len(names):
        raise BigPCAError(f"array={names!r} is not valid. Name each variable once.")
    return {name: _open(session, data, taken, name) for name in names}


def _joined(session: Session, parts: dict[Any, Source]) -> Source:
    first, options = next(iter(parts.values())), session.options
    if len(parts) == 1:
        return first
    if any(part.names is None for part in parts.values()):
        raise BigPCAError("Only variables with named dimensions are fitted together. Give array= a single name.")
    dims = options.observation_dim
    if dims is None and options.fitted_dims and set(options.fitted_dims) < set(first.dims):
        dims = options.fitted_dims
    if not isinstance(dims, list | tuple):
        dims = [first.dims[first.observation_axis(dims, options.transpose)]]
    session.options = replace(options, observation_dim=list(dims), transpose=False)
    return join_variables({str(name): part for name, part in parts.items()}, dims)


def _open_list(session: Session, data: Any, by_time: bool) -> Source:
    if not data or not all(map(_is_input, data.values() if isinstance(data, Mapping) else data)):
        raise BigPCAError(
            f"bigpca reads a {type(data).__name__} as several inputs to stack, each a path or a matrix. "
            "For a table of numbers, give numpy.array(data) or pandas.DataFrame(data)."
        )
    named = (
        list(data.items()) if isinstance(data, Mapping) else [(_name(*entry), entry[1]) for entry in enumerate(data)]
    )
    inputs: list[dict[Any, Source]] = []
    for _, part in named:
        inputs.append(_open_variables(session, part, sum(s.held for parts in inputs for s in parts.values())))
    opened = [source for parts in inputs for source in parts.values()]
    memory, library = session.engine.resources.memory, max(source.library for source in opened)
    share = max(0, memory - sum(source.held for source in opened)) // 3 // len(inputs)
    opened = _placed(session, [replace(source, library=0) for source in opened])
    placed = iter(_with_observations(session, opened, len(inputs)))
    sources = [_joined(session, {name: next(placed) for name in parts}) for parts in inputs]
    times = [source.coords.indexes.get(source.dims[_axis(session, source)]) for source in sources]
    order = _in_time_order(times) if by_time else range(len(sources))
    sources, names = [sources[i] for i in order], [str(named[i][0]) for i in order]
    if len(sources[0].dims) > 2 or len(inputs[0]) > 1:
        joined = concatenate(sources, names, axis := _axis(session, sources[0]))
    else:
        matrices = (_checked(session, arrange(source, _axis(session, source))) for source in sources)
        joined, axis = stack([session.by_rows(matrix, 1, share) for matrix in matrices], names), 0
    check_alike(sources, times)
    quantities = tuple(quantity for source in sources for quantity in source.quantities)
    return replace(joined, library=library, fixed_axis=axis, quantities=quantities)


def _in_time_order(times: Sequence[Any]) -> Sequence[int]:
    if all(isinstance(index, TIMES) for index in times):
        with suppress(TypeError):  # Only some have a time zone.
            return sorted(range(len(times)), key=lambda number: times[number][0])
    return range(len(times))


def annotated_matrix(session: Session, source: Source, axis: int, observations: Any, features: Any) -> Matrix:
    """The sample sheet is joined first, so that a subset can name its columns."""
    options, check = session.options, None
    if options.metadata is not None:
        source, check = join_metadata(source, axis, options.metadata, options.storage_options)
    matrix = arrange(with_weights(source, axis, options.weights, options.feature_weights), axis, observations, features)
    if check:
        check(matrix.observations.chosen)
    return _checked(session, checked_weights(matrix, options.weights is not None, options.feature_weights is not None))


def _open(session: Session, data: Any, taken: int, array: Any) -> Source:
    fitted = session.options.fitted_array
    options = replace(session.options, array=array, fitted_array=fitted if isinstance(fitted, str) else None)
    source = open_source(data, options, session.engine.resources.memory, taken)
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
    if source.fixed_axis is not None:
        return source.fixed_axis
    if isinstance(dims := options.observation_dim, list | tuple) and len(dims) > 1:  # Several files follow on in time.
        return source.observation_axis("time" if "time" in dims else dims[0], options.transpose)
    told = options.transpose or options.observation_dim is not None
    if not told and (fitted := [dim for dim in options.fitted_dims if dim in (source.names or ())]):
        return source.dims.index("time" if "time" in fitted else fitted[0])
    if options.samples_are_fewer and source.is_table and source.usual_axis is None and not told:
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
