"""AnnData, as an object or in its HDF5 and Zarr layout. Only ``obs``, ``var`` and the pointers are read here."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.errors import BigPCAError, listing
from bigpca.libraries import require
from bigpca.matrix import Source
from bigpca.matrix.annotations import as_variable, free_name
from bigpca.sources.request import FILE_LIBRARY, Request
from bigpca.sources.values import store_of
from bigpca.stores import Compressed, Store

# Makes a store of an HDF5 dataset or a Zarr array. True says that an absent chunk is damage.
OpenArray = Callable[[Any, bool], Store]
CheckNames = Callable[[Any, Request], None]

_FORMS = {"csr_matrix": 0, "csc_matrix": 1}
_USUAL_NAME, _CELL_BYTES = "AAACCTGAGAAACCAT", 16
_NAMES_AT_ONCE = 2**16


def holds_anndata(group: Any, request: Request) -> bool:
    """Whether a group is AnnData's, and the array asked for is one that has its labels."""
    if "obs" not in group or "var" not in group:
        return False
    elsewhere = str(request.array).strip("/").startswith(("uns/", "obsp/", "varm/", "varp/"))
    return not hasattr(group["obs"], "dtype") and not elsewhere


def has_early_layout(group: Any) -> bool:
    """Up to anndata 0.6, ``obs`` was one array of records."""
    return "obs" in group and "var" in group and bool(getattr(getattr(group["obs"], "dtype", None), "names", None))


def from_early_file(path: Path, size: int, request: Request) -> Source:
    """Only anndata knows that layout, and it reads the file whole."""
    request.check_room(2 * size, f"Loading {path}, which anndata 0.6 or older wrote,", "have anndata write it again")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about the layout.
        adata = require("anndata", "single-cell", "Reading AnnData").read_h5ad(path)
    source = from_object(adata, request, lambda matrix: Source(store_of(matrix)))
    return replace(source, held=size, library=2 * FILE_LIBRARY)


def is_sparse_group(node: Any) -> bool:
    return node.attrs.get("encoding-type") in _FORMS


def sparse_store(group: Any, open_array: OpenArray, name: object, allow_holes: bool = False) -> Store:
    """Zeros could fill a chunk of the data or the pointers, but hardly one of the indices."""
    shape, pointers = tuple(map(int, group.attrs["shape"])), open_array(group["indptr"], not allow_holes)
    indices, data = open_array(group["indices"], True), open_array(group["data"], not allow_holes)
    return Compressed(shape, _FORMS[group.attrs["encoding-type"]], pointers.read(pointers.whole), indices, data, name)


def from_group(
    group: Any, request: Request, holder: object, open_array: OpenArray, check_names: CheckNames | None = None
) -> Source:
    read = require("anndata.io", "single-cell", "Reading AnnData").read_elem
    members = {
        key: list(group[key]) if key in group and not hasattr(group[key], "dtype") else []
        for key in ("layers", "obsm", "raw")
    }
    has_x = "X" in group and group["X"].attrs.get("encoding-type") != "null"
    path = _choose(request, holder, has_x, "X" in members["raw"], members["layers"], members["obsm"])
    node = group[path]
    if not hasattr(node, "dtype") and not is_sparse_group(node):
        raise BigPCAError(f"{path} in {holder} is not a dense, CSR or CSC matrix. Choose another with array=.")
    store = (
        sparse_store(node, open_array, f"{holder}/{path}", request.allow_holes)
        if is_sparse_group(node)
        else open_array(node, False)
    )
    sides = [group["obs"], *([] if path.startswith("obsm/") else [group["raw/var" if path == "raw/X" else "var"]])]
    needed = sum(
        n
        * (2 * pd.Index([_USUAL_NAME]).memory_usage(deep=True) + _CELL_BYTES * len(side.attrs.get("column-order", ())))
        for n, side in zip(store.shape, sides, strict=False)
    )
    request.check_room(needed, f"Holding obs and var of {holder}", "store the matrix with fewer annotations")
    for side in sides:
        if check_names and (names := _stored_names(side)) is not None:
            check_names(names, request)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are about older layouts, which it reads well.
        frames = [_read_frame(side, read) for side in sides]
    return replace(labelled(Source(store), holder, *frames), library=2 * FILE_LIBRARY)


def from_object(adata: Any, request: Request, open_matrix: Callable[[Any], Source]) -> Source:
    """In memory, backed or lazy."""
    holder = "The AnnData object"
    if adata.is_view and adata.isbacked:  # Asking for its matrix loads it.
        request.check_room(
            8 * adata.n_obs * adata.n_vars, "A view of a backed AnnData", "give the whole with observations="
        )
    layers = [key for key in adata.layers if key is not None]
    x = adata.X if request.array in (None, "X") else True
    path = _choose(request, holder, x is not None, adata.raw is not None, layers, list(adata.obsm))
    kind, _, key = path.partition("/")
    owner = adata.raw if kind == "raw" else adata
    source = open_matrix(
        x if kind == "X" and x is not True else owner.X if kind in ("X", "raw") else getattr(adata, kind)[key]
    )
    frames = [frame.to_memory() if hasattr(frame, "to_memory") else frame for frame in (adata.obs, owner.var)]
    return labelled(source, holder, *frames[: 1 if kind == "obsm" else 2])


def labelled(source: Source, holder: object, *frames: pd.DataFrame) -> Source:
    """Label the observations and then the features. Of two columns with one name, the later gets an underscore."""
    coords = xr.Dataset()
    for dim, length, frame in zip(source.dims, source.store.shape, frames, strict=False):
        if len(frame) != length:
            raise BigPCAError(
                f"{holder} has {len(frame):,} names for a side of length {length:,}. Copy or write it again."
            )
        coords = coords.assign_coords(_names(dim, frame.index))
    for dim, frame in zip(source.dims, frames, strict=False):
        columns: dict[str, Any] = {}
        for name, column in frame.items():
            name = free_name(str(name), coords)
            columns[name + "_" * (name in columns)] = as_variable(dim, column)
        coords = coords.assign_coords(columns)
    return replace(source, coords=coords)


def _names(dim: str, index: pd.Index) -> Any:
    """From pandas 3, text takes a quarter of the memory in an index that it would as objects."""
    if isinstance(index.dtype, pd.StringDtype) and index.dtype.na_value is np.nan:
        return xr.Coordinates.from_xindex(xr.indexes.PandasIndex(index.rename(dim), dim, np.dtype(object)))
    return {dim: (dim, index.to_numpy())}


def _stored_names(frame: Any) -> Any:
    """The array that holds a stored frame's index, unless that is categorical or has gaps."""
    names = frame[frame.attrs["_index"]]
    if names.attrs.get("encoding-type") == "nullable-string-array" and not names["mask"][:].any():
        return names["values"]
    return names if hasattr(names, "dtype") else None


def _read_frame(group: Any, read: Callable[[Any], Any]) -> pd.DataFrame:
    """anndata would hold a long list of names several times over, as objects."""
    names = _stored_names(group) if group.attrs.get("encoding-version") == "0.2.0" else None
    if names is None or names.attrs.get("encoding-type") != "string-array" or names.shape[0] <= _NAMES_AT_ONCE:
        return read(group)
    step, text = max(_NAMES_AT_ONCE, *(names.chunks or [0])), names.asstr() if hasattr(names, "asstr") else names
    first, *others = (pd.Index(text[start : start + step].astype(object)) for start in range(0, names.shape[0], step))
    columns = {name: read(group[name]) for name in group.attrs["column-order"]}
    return pd.DataFrame(columns, first.append(others), copy=False)


def _choose(request: Request, holder: object, x: bool, raw: bool, layers: list[str], obsm: list[str]) -> str:
    """The path of the matrix that was asked for."""
    shown: Mapping[str, str] = {
        **{name: f"layers/{name}" for name in layers},
        **({"X": "X"} if x else {}),
        **({"raw": "raw/X"} if raw else {}),
        **{f"obsm/{name}": f"obsm/{name}" for name in obsm},
    }
    paths = {**{path: path for path in (*shown.values(), *(f"layers/{name}" for name in layers))}, **shown}
    fitted = (request.fitted_array or "X").strip("/")
    wanted = str(request.array or (fitted if fitted in paths else "X")).strip("/")
    if wanted in paths:
        return paths[wanted if request.array else request.substitute(wanted, holder)]
    remedy = f"Set array= to one of {listing(shown, most=20)}" if shown else "Give one that holds a matrix"
    raise BigPCAError(f"{holder} has no {'matrix X' if wanted == 'X' else f'array {wanted!r}'}. {remedy}.")
