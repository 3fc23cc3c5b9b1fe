"""Open one input: its variables, the dimension of its observations, and the place where it is worked on."""

from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from bigpca.engine import local_resources
from bigpca.errors import BigPCAError, warn
from bigpca.matrix import Source
from bigpca.matrix.alike import stepping_scalar
from bigpca.matrix.fields import join_variables, with_first_dim
from bigpca.passes.resuming import source_token
from bigpca.passes.session import Session
from bigpca.paths import is_path
from bigpca.sources import open_source
from bigpca.sources.labelled import dataset_variables
from bigpca.stores import Compressed, InMemory, Store
from bigpca.stores.computed import portable
from bigpca.stores.folders import Folder

_COPIES_TO_SEND = 3  # In the graph, serialised, and on the scheduler.


def open_one(session: Session, data: Any) -> Source:
    parts = open_variables(session, data, 0)
    ready = with_observations(session, placed(session, [*parts.values()]), inputs=1)
    return joined_variables(session, dict(zip(parts, ready, strict=True)))


def open_variables(session: Session, data: Any, taken: int) -> dict[Any, Source]:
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


def placed(session: Session, sources: list[Source]) -> list[Source]:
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


def with_observations(session: Session, sources: list[Source], inputs: int) -> list[Source]:
    """A file of one time step has its observations' dimension only as a scalar coordinate."""
    options = session.options
    told = options.fitted_dims if options.observation_dim is None else options.observation_dim
    names = [*told] if isinstance(told, list | tuple) else [told]
    if not names and not options.transpose and inputs > 1:
        names = [max(sources, key=lambda source: len(source.dims)).dims[0], *stepping_scalar(sources)]
    if options.observation_dim is None and (fitted := options.fitted_features) is not None:
        # One member of a fitted ensemble has observations enough, and so have several members at one time.
        spare = len(sources) == inputs and all(len(source.dims) > fitted.ndim for source in sources)
        if (inputs == 1 and set(names) & set(sources[0].dims)) or (spare and len(names) == 1):
            return sources
    for name in names[::-1]:
        scalar = (source.names and name in source.coords.coords and not source.coords[name].ndim for source in sources)
        sources = [
            with_first_dim(source, name) if lacks else source for source, lacks in zip(sources, scalar, strict=True)
        ]
    return sources


def joined_variables(session: Session, parts: dict[Any, Source]) -> Source:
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


def axis_of(session: Session, source: Source) -> int:
    options, shape = session.options, source.store.shape
    if source.fixed_axis is not None:
        return source.fixed_axis
    if isinstance(dims := options.observation_dim, list | tuple) and len(dims) > 1:  # Several files follow on in time.
        return source.observation_axis("time" if "time" in dims else dims[0], options.transpose)
    told = options.transpose or options.observation_dim is not None
    if not told and (fitted := [dim for dim in options.fitted_dims if dim in (source.names or ())]):
        return source.dims.index("time" if "time" in fitted else fitted[0])
    if not told and source.usual_axis is None and _is_turned(source, options.fitted_features):
        return 1
    if options.samples_are_fewer and source.is_table and source.usual_axis is None and not told:
        if shape[0] > shape[1] and not session.forecast:
            warn(f"The {shape[1]:,} columns were taken as the samples. If the rows are, set observation_dim=0.")
        return int(shape[0] > shape[1])
    return source.observation_axis(options.observation_dim, options.transpose)


def _is_turned(source: Source, fitted: xr.DataArray | None) -> bool:
    """Whether a table has some of the fitted features as the names of its rows, and none as columns."""
    if fitted is None or len(source.dims) != 2 or (names := fitted.indexes.get(fitted.dims[0])) is None:
        return False
    rows, columns = (source.coords.indexes.get(dim, pd.RangeIndex(0)).to_flat_index() for dim in source.dims)
    return not isinstance(rows, pd.RangeIndex) and rows.isin(names).any() and not columns.isin(names).any()


def _open(session: Session, data: Any, taken: int, array: Any) -> Source:
    fitted = session.options.fitted_array
    options = replace(session.options, array=array, fitted_array=fitted if isinstance(fitted, str) else None)
    source = open_source(data, options, session.engine.resources.memory, taken)
    if not _is_local(source.store):
        session.engine.check_seen(source.paths)
        session.engine.check_shared(own for own in vars(_values(source.store)).values() if isinstance(own, Folder))
    if session.options.checkpoint is not None and not session.forecast:
        session.tokens.append(source_token(source, is_path(data)))
    return source


def _is_local(store: Store) -> bool:
    return isinstance(_values(store), InMemory)


def _values(store: Store) -> Store:
    return store.data if isinstance(store, Compressed) else store
