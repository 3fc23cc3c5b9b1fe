"""Data rebuilt from its scores."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing
from bigpca.libraries import da
from bigpca.result import check_result

_BLOCK = 2**21  # Elements.


def reconstruct(result: xr.Dataset, scores: Any = None, n_components: int | None = None) -> xr.DataArray:
    """Rebuild data from scores, lazily, in the units that entered centring.

    Parameters
    ----------
    result : xarray.Dataset
        What :func:`bigpca.pca` or :func:`bigpca.open_result` returned.
    scores : DataArray, DataFrame or array, optional
        Observations by components, as from :func:`bigpca.project`. By default, the result's own.
    n_components : int, optional
        Use only this many leading components.

    Returns
    -------
    xarray.DataArray
        Observations first, then the feature dimensions. Masked features are NaN.

    Examples
    --------
    >>> import bigpca
    >>> reconstruct(bigpca.pca(np.array([[1, 2], [2, 4], [3, 6]]), 1)).values.round(9)
    array([[1., 2.],
           [2., 4.],
           [3., 6.]])
    """
    check_result(result, "components", "center", "scale", *(["scores"] if scores is None else []))
    scores = _labelled(result, result.scores if scores is None else scores)
    available = scores.sizes["component"]
    if n_components is not None and not (isinstance(n_components, Integral) and 1 <= n_components <= available):
        raise BigPCAError(f"n_components={n_components!r} is not available. Give a whole number from 1 to {available}.")
    scores = scores.isel(component=slice(n_components)).transpose(..., "component")
    dims = result.center.dims
    components = result.components.sel(component=scores.component.values).transpose("component", *dims)

    with_features = da.core.normalize_chunks("auto", result.center.shape, limit=_BLOCK // 64, dtype=np.int8)
    block = int(np.prod([max(lengths) for lengths in with_features]))
    rows = max(1, _BLOCK // max(block, scores.shape[-1]))
    lazy = scores.variable.chunk({**dict.fromkeys(scores.dims, rows), "component": -1}).data
    basis = da.from_array(components.values, chunks=(-1, *with_features), name=False)
    scale, center = (
        da.from_array(part.values, chunks=with_features, name=False) for part in (units(result), result.center)
    )
    outer, inner = tuple(range(-scores.ndim + 1, 0)), tuple(range(1, len(dims) + 1))  # Index 0 is the component.
    operands = lazy, (*outer, 0), basis, (0, *inner), scale, inner, center, inner
    values = da.blockwise(_rebuild, outer + inner, *operands, concatenate=True, meta=np.empty([0] * len(outer + inner)))
    coords = (
        scores.coords.to_dataset().drop_dims("component").merge(result.center.coords.to_dataset(), compat="override")
    )
    return xr.DataArray(values, coords.coords, (*scores.dims[:-1], *dims))


def units(result: xr.Dataset) -> xr.Variable:
    """What the components are multiplied by. A feature without weight has an infinite scale, and no part in them."""
    return result.scale.variable.where(result.scale.variable != np.inf, 0)


def _rebuild(scores: Array, components: Array, scale: Array, center: Array) -> Array:
    values = np.tensordot(scores, components, axes=1)
    values *= scale
    values += center
    return values


def _labelled(result: xr.Dataset, scores: Any) -> xr.DataArray:
    known = np.atleast_1d(result.component.values)
    if isinstance(scores, xr.Dataset):
        check_result(scores, "scores")
        scores = scores.scores
    if isinstance(scores, pd.DataFrame):  # As from to_pandas(), or an exported table.
        numbers = pd.to_numeric(scores.columns.astype(str).str.removeprefix("PC"), errors="coerce")
        scores = xr.DataArray(
            scores.to_numpy(), [(result.attrs["observation_dim"], scores.index), ("component", numbers)]
        )
    if not isinstance(scores, xr.DataArray):
        values = scores if isinstance(scores, da.Array) else np.asarray(scores)
        dims = (result.attrs["observation_dim"], "component")[-values.ndim :]
        scores = xr.DataArray(values, dims=dims if values.ndim == len(dims) else None)
    if "component" not in scores.dims or "component" not in result.dims:
        raise BigPCAError(
            "The scores and the result need a dimension 'component'. Give observations by components, "
            "and select a single one with a list, as in sel(component=[1])."
        )
    if "component" not in scores.coords and scores.sizes["component"] <= len(known):
        scores = scores.assign_coords(component=known[: scores.sizes["component"]])
    if "component" not in scores.coords or not np.isin(scores.component, known).all():
        raise BigPCAError(f"The scores have components that the result lacks. Give only {listing(known)}.")
    return scores
