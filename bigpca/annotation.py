"""Write a result into an AnnData, where scanpy looks for it."""

import json
import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, BigPCAWarning, counted, listing, warn
from bigpca.matrix import POSITIONS
from bigpca.matrix.stacking import SHARED_NAMES
from bigpca.matrix.subset import positions_of
from bigpca.projection import project
from bigpca.result import check_result
from bigpca.result.steps import stored_steps

_MASK = "in_pca"
_WITNESSES = 20  # Fitted cells whose scores a matrix must give again, to be taken as the one that was fitted.


def annotate(adata: Any, result: xr.Dataset, *, metadata: Any = None) -> Any:
    """Write a result into an AnnData in place, with the keys of ``scanpy.pp.pca``, and return that AnnData.

    Cells and genes are matched by name, and none is removed. Genes that were not fitted get zero loadings.
    Cells that were not fitted are projected. Where there are such, ``var["in_pca"]`` or ``obs["in_pca"]``
    flags the fitted ones.

    Parameters
    ----------
    adata : anndata.AnnData
        It gets ``obsm["X_pca"]``, ``varm["PCs"]`` and ``uns["pca"]``; after ``TopVariable``, also
        ``var["highly_variable"]``, unless it has that already.
    result : xarray.Dataset
        What :func:`bigpca.pca` or :func:`bigpca.open_result` returned.
    metadata : path or DataFrame, optional
        The sample sheet of the fit, if cells must be projected through a step that needs it.

    Examples
    --------
    >>> import anndata, bigpca
    >>> adata = anndata.AnnData(np.eye(4))
    >>> annotate(adata, bigpca.pca(adata, 2)).obsm["X_pca"].shape
    (4, 2)
    """
    if not hasattr(adata, "obsm"):
        raise BigPCAError(f"annotate takes an AnnData and then a result, and was given a {type(adata).__name__} first.")
    check_result(result, "scores", "components", "explained_variance", "explained_variance_ratio")
    if result.components.ndim != 2 or result.scores.ndim != 2:
        raise BigPCAError("The result is of a field, or has lost a dimension. Give a whole result of cells by genes.")
    _check_one_source(adata, result)
    cells = _places(adata.obs_names, result, result.attrs["observation_dim"], "cells")
    genes = _gene_places(adata.var_names, result)
    scores = result.scores.transpose(..., "component").values[cells]
    if (cells < 0).any():
        scores[cells < 0] = _projected(adata, result, scores, cells >= 0, metadata)
    loadings = np.where(genes[:, None] >= 0, result.components.transpose(..., "component").values[genes], np.nan)
    used = ~np.isnan(loadings[:, 0])
    if lacking := int(result.center.count()) - int(used.sum()):
        warn(f"The AnnData lacks {counted(lacking, 'fitted gene')}, so its loadings are only a part of each component.")

    adata.obsm["X_pca"], adata.varm["PCs"] = scores, np.nan_to_num(loadings)
    for frame, fitted in ((adata.obs, cells >= 0), (adata.var, used)):
        if not fitted.all() or _MASK in frame:
            frame[_MASK] = fitted
    steps = [record["step"] for record in json.loads(result.attrs.get("steps", "[]"))]
    if "TopVariable" in steps and "highly_variable" not in adata.var:
        adata.var["highly_variable"] = used
    center = json.loads(result.attrs["options"])["center"]
    adata.uns["pca"] = {
        "params": {"zero_center": center, "use_highly_variable": False, "mask_var": None if used.all() else _MASK},
        "variance": result.explained_variance.values.copy(),
        "variance_ratio": result.explained_variance_ratio.values.copy(),
    }
    return adata


def _check_one_source(adata: Any, result: xr.Dataset) -> None:
    """A barcode that was filtered out of one input may be in the result for another."""
    for name, origin in result.coords.items():
        whole = np.array_equal(adata.obs_names, result[result.attrs["observation_dim"]])
        if SHARED_NAMES in origin.attrs and len(set(origin.values)) > 1 and not whole:
            raise BigPCAError(
                "The inputs of this result share names of cells. Fit again with unique names, or annotate each input "
                f"with its own part: result.isel({origin.dims[0]}=result.{name} == {origin.values[0]!r})."
            )


def _places(names: pd.Index, labels: Any, dim: Any, noun: str) -> Array:
    """Where each name is along a dimension, or -1."""
    theirs, size = labels.indexes.get(dim), labels.sizes[dim]
    if theirs is None or _are_positions(labels[dim], names, noun):
        length = size if theirs is None else labels[dim].attrs.get(POSITIONS, size)
        if length != len(names):
            raise BigPCAError(
                f"The result has no names for its {length:,} {noun}, and the AnnData has {len(names):,}. "
                "Fit the AnnData itself."
            )
        return np.arange(size) if theirs is None else theirs.get_indexer(np.arange(length))
    if len(names) == size and (names.to_numpy() == theirs.to_numpy()).all():
        return np.arange(size)
    repeats = [*theirs[theirs.duplicated()], *names[names.duplicated() & names.isin(theirs)]]
    if repeats:
        raise BigPCAError(
            f"The {noun} cannot be matched by name, because {listing(repeats)} are repeated. Make the names unique "
            "before fitting."
        )
    if ((places := positions_of(names, theirs)) < 0).all():
        raise BigPCAError(
            f"The AnnData has none of the result's {noun}: it has {listing(names, most=3)}, and the result "
            f"{listing(theirs, most=3)}. Give the data that was fitted; bigpca.project scores other data."
        )
    return places


def _are_positions(labels: xr.DataArray, names: pd.Index, noun: str) -> bool:
    """Whole numbers are positions in the AnnData, unless they are its names, which it keeps as text."""
    if labels.dtype.kind not in "iu" or POSITIONS in labels.attrs:
        return labels.dtype.kind in "iu"
    spelt = labels.to_index().astype(str)
    if not spelt.isin(names).all():
        return True
    if np.array_equal(labels, np.arange(len(names))) and not (spelt == names).all():
        raise BigPCAError(
            f"The result's {noun} are numbered, and the AnnData's have those numbers as names, in another order. "
            "Fit the AnnData itself."
        )
    return False


def _gene_places(names: pd.Index, result: xr.Dataset) -> Array:
    """Going by way of the input's features keeps repeated names apart."""
    (dim,), replay = result.center.dims, stored_steps(result, restore=False)
    theirs = (result if replay is None else replay.inputs).indexes.get(dim)
    if not names.is_unique and theirs is not None and theirs.is_unique:  # A 10x file's repeats were numbered.
        from anndata.utils import make_index_unique

        names = make_index_unique(names)
    if replay is None or len(names) != replay.inputs.size:
        return _places(names, result, dim, "genes")
    return pd.Index(replay.positions).get_indexer(_places(names, replay.inputs, dim, "genes"))


def _projected(adata: Any, result: xr.Dataset, scores: Array, fitted: Array, metadata: Any) -> Array:
    """Scores for the cells that were not fitted, from whichever matrix gives the fitted ones their scores again."""
    witnesses = fitted & (fitted.cumsum() <= _WITNESSES)
    cause = "None of its matrices gives the fitted cells their scores"
    layers = (f"layers/{name}" for name in adata.layers if name is not None)
    for array in ["X", *layers, *["raw"] * (adata.raw is not None)]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", BigPCAWarning)
            try:
                again = project(result, adata, array=array, observations=witnesses, metadata=metadata).values
                if np.abs(again - scores[witnesses]).max() > 1e-4 * np.abs(scores[witnesses]).max():
                    continue
                others = project(result, adata, array=array, observations=~fitted, metadata=metadata).values
            except BigPCAError as error:
                cause = cause if array != "X" else str(error).rstrip(".")
                continue
        warn(
            f"{counted(len(others), 'cell')} of the AnnData were not in the fit, and got projected scores. "
            f'To drop them: adata = adata[adata.obs["{_MASK}"]].copy()'
        )
        return others
    dim = result.attrs["observation_dim"]
    raise BigPCAError(
        f"{counted(int((~fitted).sum()), 'cell')} were not in the fit, and cannot be projected. {cause}. "
        f"To drop them first: adata = adata[adata.obs_names.isin(result[{dim!r}].values)].copy()"
    )
