"""Open whatever the user gave as data. Only text is read here; of all else, just the metadata and labels."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from bigpca.errors import BigPCAError, listing
from bigpca.matrix import Source, label_bytes
from bigpca.matrix.view import unpacked_bytes
from bigpca.options import Options
from bigpca.paths import PathLike, existing_path, is_path, is_remote
from bigpca.sources import csv_files, excel, hdf5, matrix_market, netcdf, npy, parquet, plink, zarr_stores
from bigpca.sources.downloads import open_downloaded
from bigpca.sources.objects import open_object
from bigpca.sources.request import LABEL_COPIES, Request
from bigpca.sources.sheets import join_metadata

__all__ = ["join_metadata", "open_source"]

_BY_SUFFIX: dict[str, Callable[[Path, Request], Source]] = {
    suffix: module.open_path
    for module in (csv_files, zarr_stores, netcdf, hdf5, matrix_market, npy, excel, parquet, plink)
    for suffix in module.SUFFIXES
}


def open_source(data: Any, options: Options, memory: int, taken: int = 0) -> Source:
    """Open a path or an object. ``memory`` bounds what may be parsed."""
    request = Request(
        options.array, memory, options.header, options.row_names, options.fitted_array, options.allow_holes, taken
    )
    source = _open_path(data, request, options) if is_path(data) else open_object(data, request)
    shape, dtype = source.store.shape, source.store.dtype
    if dtype.kind not in "biuf":
        raise BigPCAError(f"The data has dtype {dtype}, and PCA needs real numbers. Convert it with astype(float).")
    if len(shape) < 2 or 0 in shape:
        raise BigPCAError(
            f"The data has shape {shape}, and PCA needs observations by features. "
            "Give an array of two or more dimensions, none of them empty."
        )
    by_name = (options.metadata, options.observations, options.weights, options.checkpoint)
    unpacked = unpacked_bytes(source.coords) if any(option is not None for option in by_name) else 0
    return replace(source, held=source.held + source.store.held + unpacked)


def _open_path(name: PathLike, request: Request, options: Options) -> Source:
    path = existing_path(name, options.storage_options)
    opener = next((opener for suffix, opener in _BY_SUFFIX.items() if path.name.lower().endswith(suffix)), None)
    if path.is_dir() or (opener is None and is_remote(path)):
        from_ranger = not zarr_stores.is_store(path) and matrix_market.matrices_in(path)
        opener = matrix_market.open_folder if from_ranger else zarr_stores.open_path
    if opener is None:
        suffixes = dict.fromkeys(f".{suffix.split('.')[1]}" for suffix in _BY_SUFFIX)
        raise BigPCAError(
            f"Cannot tell the format of {path} from its name. "
            f"Give a Zarr or 10x folder, or a file that ends in {listing(suffixes, most=len(suffixes))}."
        )
    try:
        local_only = path.suffix.lower() in (*netcdf.SUFFIXES, *zarr_stores.SUFFIXES)
        source = open_downloaded(opener, path, request) if local_only else opener(path, request)
    except (BigPCAError, MemoryError, Warning):
        raise
    except Exception as error:  # Each format's library has error types of its own.
        raise BigPCAError(
            f"Cannot open {path}: {error}. Check that it is whole, readable, and in the format that its name says."
        ) from error
    return replace(source, paths=(path,), held=source.held + LABEL_COPIES * label_bytes(source.coords))
