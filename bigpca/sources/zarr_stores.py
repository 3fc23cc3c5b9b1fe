"""Zarr arrays, groups and xarray stores, in folders or zip files."""

import warnings
import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import xarray as xr
import zarr
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore, ZipStore

from bigpca.errors import BigPCAError
from bigpca.matrix import Source
from bigpca.sources import labelled
from bigpca.sources.request import Request
from bigpca.stores import zarr_store

SUFFIXES = (".zip",)
_METADATA = ("zarr.json", ".zarray", ".zgroup")


def open_path(path: Path, request: Request) -> Source:
    if path.is_file():
        store: Any = ZipStore(path, mode="r")
        inside = _root_of_zip(path)
    elif any((path.parent / name).exists() for name in _METADATA):
        store, inside = LocalStore(path.parent, read_only=True), path.name  # Its coordinates are its siblings.
    else:
        store, inside = LocalStore(path, read_only=True), ""
    try:
        node = zarr.open(store, path=inside, mode="r")
    except (NodeNotFoundError, FileNotFoundError) as error:
        raise BigPCAError(
            f"{path} is not a Zarr store: it has no {', '.join(_METADATA)}. Give a store's folder, or a data file."
        ) from error
    return from_node(node, request)


def from_node(node: zarr.Array[Any] | zarr.Group, request: Request) -> Source:
    holder = str(node.store_path).removeprefix("file://")
    if isinstance(node, zarr.Array):
        request.single(holder)
        source = _from_array(node)
    else:
        request.refuse_anndata(node, holder)
        arrays = {name: member for name, member in node.members(max_depth=None) if isinstance(member, zarr.Array)}
        beside = {
            str(PurePosixPath(name).with_name(other))
            for name, array in arrays.items()
            for key in ("bounds", "climatology", "coordinates")
            for other in str(array.attrs.get(key, "")).split()
        }
        beside |= set(str(node.attrs.get("coordinates", "")).split())
        data = {name: array for name, array in arrays.items() if name not in beside and not _is_mask(array)}
        source = _from_array(arrays[request.choose(arrays if request.array or not data else data, holder)])
    if isinstance(node.store, LocalStore | ZipStore):
        path = node.store.root / node.path if isinstance(node.store, LocalStore) else node.store.path
        return replace(source, path=Path(str(path)).absolute())
    return source


def _is_mask(array: zarr.Array[Any]) -> bool:
    return array.attrs.get("dtype") == "bool"  # xarray stores booleans as int8.


def _from_array(array: zarr.Array[Any]) -> Source:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    if not names or not all(names) or len(set(names)) < array.ndim:
        return Source(zarr_store(array))
    dataset = _dataset_around(array)
    if dataset is None:
        return Source(zarr_store(array), tuple(names))
    variable = dataset[array.basename]
    fills = [variable.encoding.get(key, np.nan) for key in ("_FillValue", "missing_value")]
    plain = variable.dtype == array.dtype and all(fill is None or np.isnan(fill).all() for fill in fills)
    plain = plain and not {"scale_factor", "add_offset"} & set(variable.encoding)
    return labelled.from_dataset(dataset, array.basename, zarr_store(array) if plain else None)


def _dataset_around(array: zarr.Array[Any]) -> xr.Dataset | None:
    """The array's group as xarray sees it, if it has one and that follows xarray's conventions."""
    if not array.path:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            raw = xr.open_dataset(
                array.store,  # type: ignore[arg-type]
                engine="zarr",
                group=array.path.rpartition("/")[0] or None,
                consolidated=False,
                decode_cf=False,
                cache=False,
            )
    except (KeyError, NodeNotFoundError, FileNotFoundError):
        return None
    for variable in raw.variables.values() if array.metadata.zarr_format == 2 else ():
        # Format 2 has one fill value for two jobs, and its default is zero: masking that would turn counts into gaps.
        if "scale_factor" not in variable.attrs and not variable.attrs.get("_FillValue"):
            variable.attrs.pop("_FillValue", None)
    dataset = labelled.decode(raw)
    dataset[array.basename].encoding["source"] = str(array.store_path).removeprefix("file://")
    return dataset


def _root_of_zip(path: Path) -> str:
    """Zipping a store's folder puts it one level down."""
    with zipfile.ZipFile(path) as archive:
        found = [name for name in map(PurePosixPath, archive.namelist()) if name.name in _METADATA]
    return "/".join(min(found, key=lambda name: len(name.parts)).parts[:-1]) if found else ""
