"""Zarr arrays, groups and xarray stores, in folders or zip files."""

from __future__ import annotations

import zipfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from bigpca.errors import BigPCAError
from bigpca.libraries import zarr
from bigpca.matrix import Source
from bigpca.sources import annotated
from bigpca.sources.conventions import decoded, named_in
from bigpca.sources.request import Request
from bigpca.sources.values import files_behind
from bigpca.sources.zarr_labels import cf_attributes, check_names, coordinates, is_mask
from bigpca.stores import zarr_location, zarr_store
from bigpca.stores.zarr_chunks import dimension_names
from bigpca.stores.zarr_files import store_name

SUFFIXES = (".zip",)
_METADATA = ("zarr.json", ".zarray", ".zgroup")


def is_store(folder: Path) -> bool:
    try:
        return any((folder / name).exists() for name in _METADATA)
    except PermissionError:  # Access may be to one store alone.
        return False


def open_path(path: Path, request: Request) -> Source:
    if path.suffix.lower() == ".zip" and path.is_file():
        store: Any = zarr.storage.ZipStore(path, mode="r")
        inside = _root_of_zip(path)
    else:
        root = path
        while root.name and is_store(root.parent):  # Its coordinates are in the groups around it.
            root = root.parent
        store, inside = zarr_location(root), "/".join(path.parts[len(root.parts) :])
    try:
        node = zarr.open(store, path=inside, mode="r")
    except (zarr.errors.NodeNotFoundError, FileNotFoundError) as error:
        raise BigPCAError(
            f"{path} is not a Zarr store: it has no {', '.join(_METADATA)}. Give a store's folder, a data file, "
            f"or a pattern for the files in a folder, such as '{path.name}/*.parquet'."
        ) from error
    return from_node(node, request)


def from_node(node: zarr.Array[Any] | zarr.Group, request: Request) -> Source:
    holder = store_name(node)
    if isinstance(node, zarr.Array):
        request.single(holder)
        array = node
    elif annotated.is_sparse_group(node):
        request.single(holder)
        return Source(annotated.sparse_store(node, zarr_store, holder, request.allow_holes), paths=files_behind(node))
    elif annotated.holds_anndata(node, request):
        return replace(annotated.from_group(node, request, holder, zarr_store, check_names), paths=files_behind(node))
    else:
        arrays = {name: member for name, member in node.members(max_depth=None) if isinstance(member, zarr.Array)}
        beside = set(named_in(node.attrs, "coordinates")) | {
            str(PurePosixPath(name).with_name(other))
            for name, array in arrays.items()
            for other in named_in(array.attrs, "bounds", "climatology", "coordinates")
        }
        data = {name: array for name, array in arrays.items() if name not in beside and not is_mask(array)}
        array = arrays[request.choose(arrays if request.array or not data else data, holder)]
    store, names = decoded(zarr_store(array), cf_attributes(array)), dimension_names(array)
    source = Source(store, names, paths=files_behind(node), quantities=((None, array.attrs.get("units")),))
    return source if names is None else replace(source, coords=coordinates(array, names, request))


def _root_of_zip(path: Path) -> str:
    """Zipping a store's folder puts it one level down."""
    with zipfile.ZipFile(path) as archive:
        found = [name for name in map(PurePosixPath, archive.namelist()) if name.name in _METADATA]
    return "/".join(min(found, key=lambda name: len(name.parts)).parts[:-1]) if found else ""
