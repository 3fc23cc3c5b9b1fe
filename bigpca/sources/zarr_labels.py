"""xarray's conventions for Zarr, read array by array: xarray itself refuses a group if one array breaks them."""

from __future__ import annotations

import base64
import struct
import sys
from collections.abc import Iterator
from itertools import product
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted
from bigpca.libraries import zarr
from bigpca.sources.conventions import decode_labels, named_in
from bigpca.sources.request import LABEL_COPIES, Request
from bigpca.stores.zarr_chunks import absent_files, dimension_names
from bigpca.stores.zarr_files import store_name

_ORDER_SHOWS = 5  # Fewer labels may be in order by chance.


def is_mask(array: zarr.Array[Any]) -> bool:
    return array.dtype == bool or array.attrs.get("dtype") == "bool"  # xarray may store booleans as int8.


def cf_attributes(array: zarr.Array[Any]) -> dict[str, Any]:
    """The array's attributes, with its fill value as a netCDF file would have it."""
    attrs: dict[str, Any] = {key: value for key, value in array.attrs.items() if key != "_ARRAY_DIMENSIONS"}
    if array.dtype.kind not in "iuf":
        attrs.pop("_FillValue", None)
    elif isinstance(fill := attrs.get("_FillValue"), str):
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill)) if fill.endswith("=") else (float(fill),)
    elif "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.zarr_format == 2:
        # Format 2 has one fill value for two jobs, and its default is zero: masking that would turn counts into gaps.
        marks_gaps = array.fill_value is not None and (array.fill_value != 0 or "scale_factor" in attrs)
        attrs |= {"_FillValue": array.fill_value} if marks_gaps else {}
    return attrs


def coordinates(array: zarr.Array[Any], names: tuple[str, ...], request: Request) -> xr.Dataset:
    """The coordinates of an array, and the masks over its sides, from among its siblings."""
    own, *outer = _groups_around(array)
    if own is None:
        return xr.Dataset()
    siblings, sizes = dict(own.arrays()), dict(zip(names, array.shape, strict=True))
    if array.basename not in siblings:  # A web server gives no listing, but the consolidated metadata may.
        siblings = dict(zarr.open_group(array.store, path=own.path, mode="r").arrays())
    for dim, group in product(names, [own, *outer]):  # A group inherits the coordinates of those around it.
        found = None if dim in siblings or group is None else group.get(dim)
        if isinstance(found, zarr.Array) and found.shape == (sizes[dim],):
            siblings[dim] = found
    listed = {*names, *named_in(own.attrs, "coordinates")}
    listed.update(name for sibling in siblings.values() for name in named_in(sibling.attrs, "coordinates"))
    wanted = {}
    for name, sibling in sorted(siblings.items()):
        dims = dimension_names(sibling)
        spanned = None if dims is None else dims[:-1] if sibling.dtype == "S1" and dims[1:] else dims
        if spanned is not None and set(spanned) < set(names) and (name in listed or is_mask(sibling)):
            if any(sibling.shape[axis] != sizes[dim] for axis, dim in enumerate(spanned)):
                raise ValueError(f"its coordinate {name} has shape {sibling.shape}, and the data {array.shape}")
            wanted[name] = sibling
    needed = LABEL_COPIES * sum(map(_loaded_size, wanted.values()))
    request.check_room(needed, f"Holding the labels of {array.basename}", "store the array without them")
    for dim in (dim for dim in names if dim in wanted):
        check_names(wanted[dim], request)
    raw = xr.Dataset({name: (dimension_names(a), _load(a), cf_attributes(a)) for name, a in wanted.items()})
    # Without the data beside them, xarray would join one-letter labels into a word.
    raw[""] = names, np.broadcast_to(0, array.shape)
    return decode_labels(raw).drop_vars("").set_coords(listed & set(wanted)).load()


def check_names(array: zarr.Array[Any], request: Request) -> None:
    """Refuse labels with an absent chunk, which would read as the fill value, unless that suits the others."""
    if request.allow_holes or array.ndim != 1 or not (absent := absent_files(array)):
        return
    lost = np.zeros(array.size, bool)
    for span in absent.values():
        lost[span] = True
    if array.dtype.kind not in "biufMm" or not _may_be_meant(
        pd.Index(np.asarray(array[...], array.dtype.newbyteorder("="))), lost
    ):
        raise BigPCAError(
            f"{store_name(array)} lacks chunk {next(iter(absent))}, and so {counted(int(lost.sum()), 'label')}. "
            "Copy or write the store again or, if the fill value is meant there, set allow_holes=True."
        )


def _may_be_meant(numbers: pd.Index, lost: Array) -> bool:
    """Zero is a label like any other, but brings neither the first repeat nor the first break in an order."""
    others, ordered = numbers[~lost], lambda index: index.is_monotonic_increasing or index.is_monotonic_decreasing
    repeats = others.is_unique and not numbers.is_unique
    return not (
        numbers[lost].hasnans or repeats or (len(others) >= _ORDER_SHOWS and ordered(others) and not ordered(numbers))
    )


def _groups_around(array: zarr.Array[Any]) -> Iterator[zarr.Group | None]:
    """Innermost first, with None for a level that is no group."""
    for place in PurePosixPath("/", array.path).parents or [PurePosixPath("/")]:
        try:
            yield zarr.open_group(array.store, path=str(place), mode="r", use_consolidated=False)
        except (zarr.errors.NodeNotFoundError, FileNotFoundError, zarr.errors.ContainsArrayError):
            yield None


def _is_text(array: zarr.Array[Any]) -> bool:
    return array.dtype.kind in "TO"


def _loaded_size(array: zarr.Array[Any]) -> int:
    if not _is_text(array) or not array.ndim or not array.size:
        return array.size * array.dtype.itemsize
    return array.size * (sys.getsizeof(str(array[(-1,) * array.ndim])) + 16)


def _load(array: zarr.Array[Any]) -> Array:
    if not _is_text(array) or not array.ndim:
        return np.asarray(array[...], object if _is_text(array) else None)
    values = np.empty(array.shape, object)
    for start in range(0, len(values), step := array.chunks[0]):  # Zarr would hold all the text several times.
        values[start : start + step] = array[start : start + step]
    return values
