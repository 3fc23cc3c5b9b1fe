"""Fitted steps in a result: plain JSON in an attribute, and arrays over the features that entered the first."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.matrix import Labels
from bigpca.result.labelling import FORMAT_WITH_STEPS, INPUT, LEVELS, POSITION, RESERVED, USED, Labeller
from bigpca.steps import Step
from bigpca.steps.chain import Applied


class Replay(NamedTuple):
    """``inputs`` flags and names the input features. ``positions`` says which of them each fitted feature is."""

    applied: list[Applied]
    inputs: xr.DataArray
    positions: Array
    fill: Applied | None = None  # The model for gaps, which is not among the ``applied``.


def as_json(step: Step, content: Any) -> Any:
    """Refuse what a result could not store. JSON has no infinity, so that becomes text."""
    try:
        return json.loads(json.dumps(content, default=lambda value: value.tolist()), parse_constant=str)
    except (TypeError, ValueError, AttributeError) as error:
        raise BigPCAError(
            f"{step.name} cannot be saved in a result. Keep its attributes and fitted values to numbers, text, "
            "and lists and dicts of those."
        ) from error


def reserved_names(applied: Sequence[Applied], fills: bool = False) -> list[str]:
    """The names that a result with these steps uses itself, where another that ``fills`` gaps comes first."""
    arrays = [*[("center", "scale", "loadings")] * fills, *map(_arrays, applied)]
    own = [f"step{number}_{name}".lower() for number, names in enumerate(arrays, 1) for name in names]
    return [*RESERVED, *([INPUT, USED, POSITION, *own] if arrays else [])]


def _arrays(entry: Applied) -> dict[str, Array]:
    return {**entry.features, **({} if (entry.seen == entry.kept).all() else {"kept": entry.kept})}


def with_steps(result: xr.Dataset, applied: Sequence[Applied], labels: Labels) -> xr.Dataset:
    """``labels`` are the input's. A field keeps its grid; a list of features becomes a dimension of its own."""
    labeller, records = Labeller(labels, reserved_names(applied)), []
    arrays: dict[str, Array] = {USED: applied[0].seen}
    for number, entry in enumerate(applied, 1):
        step, values, own = entry.step, entry.values, _arrays(entry)
        arrays |= {f"step{number}_{name}": array for name, array in own.items()}
        record = {"step": step.name, "module": type(step).__module__, "parameters": step.parameters()}
        record |= {"renamed": entry.renamed} if entry.renamed else {}
        records.append(
            as_json(
                step, record | {"replayed": step.changes_values or step.measures, "fitted": values, "arrays": [*own]}
            )
        )
    variables = {name: _variable(labeller, name, array) for name, array in arrays.items()}
    if len(labeller.feature_dims) == 1:
        (dim,) = labeller.feature_dims
        variables = {name: xr.Variable((*v.dims[:-1], INPUT), v.data) for name, v in variables.items()}
        named = [c for c in labeller.coords.coords.values() if c.dims == (dim,) and c.dtype.kind in "OUT"]
        if names := [labeller.coords[dim]] if dim in labeller.coords.indexes else named:
            index = names[0].to_index()
            attrs = names[0].attrs | ({LEVELS: list(index.names)} if index.nlevels > 1 else {})
            result = result.assign_coords({INPUT: (INPUT, index.to_flat_index().to_numpy(), attrs)})
        result = result.assign_coords({POSITION: (dim, np.flatnonzero(applied[-1].kept))})
    return result.assign(variables).assign_attrs(steps=json.dumps(records), format_version=FORMAT_WITH_STEPS)


def _variable(labeller: Labeller, name: str, array: Array) -> xr.Variable:
    leading = [f"{name}_{axis}" for axis in range(array.ndim - 1)]
    flat = labeller.per_feature(array.reshape(math.prod(array.shape[:-1]), array.shape[-1]).T).values
    grid = flat.reshape(*array.shape[:-1], *flat.shape[1:]).astype(array.dtype)
    return xr.Variable((*leading, *labeller.feature_dims), grid)


def stored_steps(result: xr.Dataset, restore: bool = True) -> Replay | None:
    """Without ``restore``, their classes need not be defined."""
    if not (records := json.loads(result.attrs.get("steps", "[]"))):
        return None
    dims, flat = result.center.dims, result.center.ndim == 1
    names = [f"step{number}_{name}" for number, record in enumerate(records, 1) for name in record["arrays"]]
    if lost := [name for name in (USED, *names, *[POSITION] * flat) if name not in result.variables]:
        raise BigPCAError(f"The result has lost {lost[0]}, which its steps need. Give a whole result of bigpca.pca.")
    inputs = result[USED].reset_coords(drop=True).rename({INPUT: dims[0]}) if flat else result[USED].transpose(*dims)

    def read(name: str) -> Array:
        values = result[name].transpose(..., *([INPUT] if flat else dims)).values
        return values.reshape(*values.shape[: -len(dims)], inputs.size)

    applied, seen = [], read(USED).astype(bool)
    for number, record in enumerate(records, 1):
        features = {name: read(f"step{number}_{name}") for name in record["arrays"]}
        kept = features.pop("kept", seen).astype(bool)
        step = _restored(record) if restore and record["replayed"] else Step()
        applied.append(Applied(step, record["fitted"], features, seen, kept, record.get("renamed", {})))
        seen = kept
    fill = applied.pop(0) if records[0]["step"] == "FillGaps" and _ours(records[0]["module"]) else None
    return Replay(applied, inputs, _positions(result, seen) if flat else np.arange(inputs.size), fill)


def _positions(result: xr.Dataset, kept: Array) -> Array:
    """The stored ones go stale if the inputs are sorted, so names come first."""
    positions, inputs, features = result[POSITION].values, *map(result.indexes.get, (INPUT, *result.center.dims))
    if inputs is not None and features is not None and inputs.is_unique:
        named = inputs.get_indexer(features.to_flat_index())
        positions = named if (named >= 0).all() else positions
    if (positions >= len(kept)).any() or not kept[positions].all():
        raise BigPCAError(f"The result was changed along {INPUT}, which its steps need. Give it as it was fitted.")
    return positions


def _restored(record: dict[str, Any]) -> Step:
    """Only classes that the program has defined are used: a stored name is never imported."""
    name, module = record["step"], record["module"]
    namesakes = {m: cls for (m, n), cls in Step.defined.items() if n == name and _ours(m) == _ours(module)}
    if not namesakes:
        raise BigPCAError(f"The result was fitted with the step {name}, from {module}. Import or define it first.")
    step = object.__new__(namesakes.get(module, [*namesakes.values()][-1]))
    vars(step).update(record["parameters"])
    return step


def _ours(module: str) -> bool:
    return module.startswith("bigpca.")
