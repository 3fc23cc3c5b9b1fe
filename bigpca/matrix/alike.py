"""What the inputs of a list must agree in, and their observations' labels as one table."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from bigpca.errors import BigPCAError, listing, warn
from bigpca.matrix.annotations import as_series
from bigpca.matrix.arrange import Source, units_of

TIMES = pd.DatetimeIndex | xr.CFTimeIndex
_SPATIAL = re.compile(r"(r|n|grid_|nav_)?(lat|lon)(itude|gitude)?|[xyz]|p?lev(el)?|depth|height|south_north", re.I)


def check_alike(parts: Sequence[Source], indexes: Sequence[pd.Index | None]) -> None:
    """``indexes`` are those of the parts' observations."""
    for same in zip(*(part.quantities for part in parts), strict=False):
        names, units = sorted({str(name) for name, _ in same if name is not None}), units_of(same)
        if len(units) > 1:
            raise BigPCAError(f"The inputs have different units: {listing(units)}. Convert them, and spell them alike.")
        if len(names) > 1 and len(parts[0].dims) > 2:  # A table's name is more often that of its batch.
            warn(f"The inputs hold {listing(names)}, which were stacked as one variable. Check the list.")
    if times := [index for index in indexes if isinstance(index, TIMES)]:
        if len({getattr(index, "calendar", None) for index in times}) > 1:
            raise BigPCAError(f"The inputs have different calendars for {times[0].name!r}. Convert them to one.")
        joined = times[0].unique().append([index.unique() for index in times[1:]])
        if not joined.is_unique and parts[0].names:
            warn(f"The inputs overlap in time, first at {joined[joined.duplicated()][0]}. Each copy is an observation.")


def stepping_scalar(parts: Sequence[Source]) -> list[Any]:
    """The name of the scalar time that tells maps apart, if the inputs are such. Where they may be, it warns."""
    first, dim = parts[0], parts[0].dims[0]
    dated = any(isinstance(index, TIMES) for index in first.coords.indexes.values())
    if dated or "time" in first.dims or not all(part.names for part in parts):
        return []
    uneven = uneven_scalars([part.coords for part in parts])
    shared = [name for name in uneven if all(name in part.coords and not part.coords[name].ndim for part in parts)]
    times = sorted((name for name in shared if _is_time(first.coords[name])), key=lambda name: name != "time")
    maps = _is_spatial(first.coords, dim) and sum(_is_spatial(first.coords, other) for other in first.dims) > 1
    if maps and times:
        return times[:1]
    labels = [part.coords.indexes.get(dim) for part in parts]
    if (maps and shared) or (times and all(index is not None and index.equals(labels[0]) for index in labels)):
        name = (times or shared)[0]
        warn(f"The inputs were stacked along {dim!r}. If each is one observation, set observation_dim={name!r}.")
    return []


def _is_time(scalar: xr.DataArray) -> bool:
    marked = scalar.name in ("time", "year") or str(scalar.attrs.get("units")) in ("days", "hours", "minutes")
    return marked or isinstance(scalar.expand_dims("_").to_index(), TIMES | pd.TimedeltaIndex)


def _is_spatial(coords: xr.Dataset, dim: str) -> bool:
    attrs = coords[dim].attrs if dim in coords else {}
    marked = attrs.get("axis") in ("X", "Y", "Z") or str(attrs.get("units")).startswith("degree") or "positive" in attrs
    return marked or bool(_SPATIAL.fullmatch(dim))


def uneven_scalars(parts: Sequence[xr.Dataset]) -> list[Any]:
    """Coordinates that are one value for a whole input, and not the same for all, and so describe its observations."""
    scalars = {name: v for coords in parts for name, v in coords.coords.variables.items() if not v.ndim}
    return [n for n, v in scalars.items() if not all(n in coords and v.equals(coords.variables[n]) for coords in parts)]


def joined_columns(parts: Sequence[tuple[xr.Dataset, str, int]], names: Sequence[Any]) -> dict[Any, pd.Series]:
    """Those coordinates that lie along the observations or are scalars, with gaps for the parts that lack them.

    Each part has its coordinates, the dimension of its observations, and their number.
    """
    frames = []
    for coords, dim, n in parts:
        own = {name: v for name in names if (v := coords.variables.get(name)) is not None and v.dims in ((), (dim,))}
        columns = {name: as_series(v if v.ndim else v.set_dims({dim: n})) for name, v in own.items()}
        frames.append(pd.DataFrame(columns, index=pd.RangeIndex(n)))
    categories = {name for frame in frames for name, dtype in frame.dtypes.items() if dtype == "category"}
    columns = {name: _of_one_kind(column) for name, column in pd.concat(frames, ignore_index=True).items()}
    return {name: column.astype("category") if name in categories else column for name, column in columns.items()}


def _of_one_kind(column: pd.Series) -> pd.Series:
    """A batch may be 1 in one input and "1" in another."""
    mixed = pd.api.types.infer_dtype(column) in ("mixed", "mixed-integer") and str in set(map(type, column))
    return column.map(str, na_action="ignore") if mixed else column
