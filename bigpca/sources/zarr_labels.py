"""xarray's conventions for Zarr, read array by array: xarray itself refuses a group if one array breaks them."""

import base64
import struct
import sys
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.errors import NodeNotFoundError

from bigpca.blocks import Array
from bigpca.sources.conventions import decode_labels, named_in
from bigpca.sources.request import LABEL_COPIES, Request


def dimension_names(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    return tuple(names) if all(names) and len(set(names)) == array.ndim else None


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
    try:
        group = zarr.open_group(array.store, path=array.path.rpartition("/")[0], mode="r", use_consolidated=False)
    except (NodeNotFoundError, FileNotFoundError, zarr.errors.ContainsArrayError):
        return xr.Dataset()
    siblings, sizes = dict(group.arrays()), dict(zip(names, array.shape, strict=True))
    listed = {*names, *named_in(group.attrs, "coordinates")}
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
    raw = xr.Dataset({name: (dimension_names(a), _load(a), cf_attributes(a)) for name, a in wanted.items()})
    # Without the data beside them, xarray would join one-letter labels into a word.
    raw[""] = names, np.broadcast_to(0, array.shape)
    return decode_labels(raw).drop_vars("").set_coords(listed & set(wanted)).load()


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
