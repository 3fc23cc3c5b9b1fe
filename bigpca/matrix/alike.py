"""What the inputs of a list must agree in, and their observations' labels as one table."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
import xarray as xr

from bigpca.errors import BigPCAError, listing, warn
from bigpca.matrix.annotations import as_series
from bigpca.matrix.arrange import Source

TIMES = pd.DatetimeIndex | xr.CFTimeIndex


def check_alike(parts: Sequence[Source], indexes: Sequence[pd.Index | None]) -> None:
    """``indexes`` are those of the parts' observations."""
    for same in zip(*(part.quantities for part in parts), strict=False):
        names, units = (sorted({str(q[at]) for q in same if q[at] is not None}) for at in (0, 1))
        if len(units) > 1:
            raise BigPCAError(f"The inputs have different units: {listing(units)}. Convert them, and spell them alike.")
        if len(names) > 1:
            warn(f"The inputs hold {listing(names)}, which were stacked as one variable. Check the list.")
    if times := [index for index in indexes if isinstance(index, TIMES)]:
        if len({getattr(index, "calendar", None) for index in times}) > 1:
            raise BigPCAError(f"The inputs have different calendars for {times[0].name!r}. Convert them to one.")
        joined = times[0].unique().append([index.unique() for index in times[1:]])
        if not joined.is_unique:
            warn(f"The inputs overlap in time, first at {joined[joined.duplicated()][0]}. Each copy is an observation.")


def stepping_date(parts: Sequence[Source]) -> list[Any]:
    """The name of a date that is all that tells maps on one grid apart, if there is one."""
    first, dim = parts[0], parts[0].dims[0]
    timed = any(isinstance(index, TIMES | pd.TimedeltaIndex) for index in first.coords.indexes.values())
    if timed or "time" in first.dims or not all(part.names for part in parts):
        return []
    labels = (part.coords.indexes.get(dim, pd.RangeIndex(part.store.shape[0])) for part in parts)
    if len({frozenset(index) for index in labels}) > 1:
        return []
    uneven = [name for name in uneven_scalars([part.coords for part in parts]) if name in first.coords]
    dates = [name for name in uneven if isinstance(first.coords[name].expand_dims("_").to_index(), TIMES)]
    return sorted(dates, key=lambda name: name != "time")[:1]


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
    joined = pd.concat(frames, ignore_index=True)
    return {name: column.astype("category") if name in categories else column for name, column in joined.items()}
