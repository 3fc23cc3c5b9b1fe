"""Open several inputs as one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from bigpca.errors import BigPCAError
from bigpca.matrix import Source, arrange
from bigpca.matrix.alike import TIMES, check_alike
from bigpca.matrix.fields import concatenate
from bigpca.matrix.stacking import stack
from bigpca.passes.holes import checked_for_holes
from bigpca.passes.inputs import axis_of, joined_variables, open_variables, placed, with_observations
from bigpca.passes.session import Session
from bigpca.paths import is_path


def is_list(data: Any) -> bool:
    return isinstance(data, list | tuple) or type(data) is dict


def open_list(session: Session, data: Any, by_time: bool) -> Source:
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
        inputs.append(open_variables(session, part, sum(s.held for parts in inputs for s in parts.values())))
    opened = [source for parts in inputs for source in parts.values()]
    memory, library = session.engine.resources.memory, max(source.library for source in opened)
    share = max(0, memory - sum(source.held for source in opened)) // 3 // len(inputs)
    opened = placed(session, [replace(source, library=0) for source in opened])
    ready = iter(with_observations(session, opened, len(inputs)))
    sources = [joined_variables(session, {name: next(ready) for name in parts}) for parts in inputs]
    times = [source.coords.indexes.get(source.dims[axis_of(session, source)]) for source in sources]
    order = _in_time_order(times) if by_time else range(len(sources))
    sources, names = [sources[i] for i in order], [str(named[i][0]) for i in order]
    if len(sources[0].dims) > 2 or len(inputs[0]) > 1:
        joined = concatenate(sources, names, axis := axis_of(session, sources[0]))
    else:
        matrices = (checked_for_holes(session, arrange(source, axis_of(session, source))) for source in sources)
        joined, axis = stack([session.by_rows(matrix, 1, share) for matrix in matrices], names), 0
    check_alike(sources, times)
    quantities = tuple(quantity for source in sources for quantity in source.quantities)
    return replace(joined, library=library, fixed_axis=axis, quantities=quantities)


def _in_time_order(times: Sequence[Any]) -> Sequence[int]:
    if all(isinstance(index, TIMES) for index in times):
        with suppress(TypeError):  # Only some have a time zone.
            return sorted(range(len(times)), key=lambda number: times[number][0])
    return range(len(times))


def _is_input(data: Any) -> bool:
    return not (is_list(data) or isinstance(data, int | float | np.number) or getattr(data, "ndim", 2) < 2)


def _name(number: int, data: Any) -> str:
    return str(data) if is_path(data) else str(number)
