"""Turn an opened array into a matrix: pick the observations' axis, take the subsets, name the dimensions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing
from bigpca.matrix.annotations import free_name
from bigpca.matrix.subset import subset_mask
from bigpca.matrix.view import Labels, Matrix, Side
from bigpca.stores import Store


@dataclass(frozen=True)
class Source:
    """An array as it is stored. Axes that have no names of their own are ``axis_0``, ``axis_1`` and so on.

    In ``coords``, data variables are masks that a subset may name. ``text`` describes a table's
    columns that are not numbers, by position; ``coords`` has their values. ``usual`` masks the columns
    that are used unless a subset is given. A format that fixes its observations has their ``usual_axis``.
    """

    store: Store
    names: tuple[str, ...] | None = None
    coords: xr.Dataset = field(default_factory=xr.Dataset)
    text: Mapping[int, str] = field(default_factory=dict)
    paths: tuple[Path, ...] = ()
    held: int = 0
    library: int = 0  # What its format's library keeps besides, once for any number of inputs.
    usual: Array | None = None
    usual_axis: int | None = None
    fixed_axis: int | None = None  # Of the observations, where joining or stacking has settled it.
    is_table: bool = False
    quantities: tuple[tuple[Any, Any], ...] = ()  # Each variable's name and units, or None.
    origins: pd.Index | None = None  # Of a list of inputs: the one that each observation came from.

    @property
    def dims(self) -> tuple[str, ...]:
        return self.names or tuple(f"axis_{axis}" for axis in range(len(self.store.shape)))

    def observation_axis(self, observation_dim: Any, transpose: bool | None) -> int:
        ndim = len(self.dims)
        if transpose and self.usual_axis == 0:
            raise BigPCAError("This format is read the right way round already. Leave transpose= out.")
        if transpose and (ndim != 2 or observation_dim is not None):
            raise BigPCAError("transpose is for a plain table of two dimensions. Give observation_dim alone instead.")
        if isinstance(observation_dim, list | tuple) and len(observation_dim) == 1:
            (observation_dim,) = observation_dim
        if observation_dim is None:
            return 1 if transpose else self.usual_axis or 0
        if isinstance(observation_dim, Integral) and -ndim <= int(observation_dim) < ndim:
            return int(observation_dim) % ndim
        if isinstance(observation_dim, str) and observation_dim in (self.names or ()):
            return self.dims.index(observation_dim)
        names = f"one of {listing(self.names)}, or " if self.names else ""
        raise BigPCAError(
            f"observation_dim={observation_dim!r} is not one dimension of the data. "
            f"Give {names}an axis number from 0 to {ndim - 1}."
        )


def units_of(quantities: Iterable[tuple[Any, Any]]) -> list[str]:
    """Their different units, as text. A file may hold bytes or a number there."""

    def text(units: Any) -> str:
        if isinstance(units, bytes):
            return units.decode(errors="replace")
        return f"{units:g}" if isinstance(units, int | float | np.number) else str(units)

    return sorted({text(units).strip() for _, units in quantities if units is not None} - {""})


def arrange(source: Source, axis: int, observations: Any = None, features: Any = None) -> Matrix:
    """See a source as observations (along ``axis``) by features (all other axes)."""
    shape, dims = source.store.shape, source.dims
    others = tuple(other for other in range(len(shape)) if other != axis)
    masks = {
        axes: subset_mask(subset, argument, {dims[a]: shape[a] for a in axes}, source.coords)
        for axes, subset, argument in (((axis,), observations, "observations"), (others, features, "features"))
    }
    if (1,) in masks:
        flags = observations if axis == 0 else features
        masks[(1,)] = _numeric_columns(source, masks[(1,)], flags, "features" if axis == 0 else "observations")
    sides = (Side(axes, tuple(shape[a] for a in axes)) for axes in masks)
    whole = Matrix(
        source.store,
        next(sides),
        next(sides),
        _labels(source, axis, others),
        source.paths,
        source.held + source.library,
        spare=source.library,
    )
    return whole.narrowed(*(None if mask is None else mask.ravel() for mask in masks.values()))


def _numeric_columns(source: Source, mask: Array | None, row_subset: Any, argument: str) -> Array | None:
    """A table's chosen columns: never text, and by default not the column that flags the chosen rows."""
    dim, given, mask = source.dims[1], mask is not None, source.usual if mask is None else mask
    if not given and isinstance(row_subset, str) and source.names is None and dim in source.coords.indexes:
        mask = np.asarray(source.coords.indexes[dim] != row_subset) & (True if mask is None else mask)
    if text := [note for position, note in source.text.items() if mask is None or mask[position]]:
        raise BigPCAError(
            f"The table has {counted(len(text), 'column')} with cells that are no numbers: {'; '.join(text[:5])}"
            f"{'; and more' if len(text) > 5 else ''}. Correct those cells, or name the numeric columns in {argument}=."
        )
    return mask


def _labels(source: Source, axis: int, others: tuple[int, ...]) -> Labels:
    dims, coords = source.dims, source.coords.drop_vars(source.coords.data_vars)
    row_dim, column_dims = dims[axis], [dims[other] for other in others]
    # A coordinate that varies along both sides describes single values, which a result does not have.
    coords = coords.drop_vars([name for name, v in coords.variables.items() if row_dim in v.dims and v.ndim > 1])
    if source.names is None:
        numbered = [f"feature_{number}" for number in range(len(column_dims))]
        names = dict(
            zip([row_dim, *column_dims], ["observation", *(numbered if numbered[1:] else ["feature"])], strict=True)
        )
        taken = {name: free_name(name, coords) for name in names.values() if name in coords.variables}
        coords = coords.rename(taken).rename({old: new for old, new in names.items() if old in coords.dims})
        row_dim, *column_dims = names.values()
    return Labels(row_dim, {dim: source.store.shape[a] for dim, a in zip(column_dims, others, strict=True)}, coords)
