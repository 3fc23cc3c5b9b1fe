"""The data with its gaps filled."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bigpca.blocks import Array
from bigpca.blocks.sparse import Sparse
from bigpca.errors import BigPCAError
from bigpca.fit import fit
from bigpca.matrix import Tile
from bigpca.options import Options
from bigpca.passes import Reader
from bigpca.planning import find_route, score_dtype
from bigpca.planning.demand import of_writing
from bigpca.projection.meeting import meeting
from bigpca.result import FORMAT, Labeller
from bigpca.result.grids import unstacked
from bigpca.result.labelling import recorded_options

_BLOCK = 2**21  # Elements.


def impute(data: Any, n_components: Any = 2, **options: Any) -> xr.DataArray:
    """The data, lazily, with its gaps filled by regularised iterative PCA and all other values as they were.

    Call it as ``impute(data, n_components, ...)`` with the arguments of :func:`bigpca.pca`, or as
    ``impute(result, data, ...)`` with those of :func:`bigpca.project`, to fill from a fit that you have.

    Returns
    -------
    xarray.DataArray
        Observations first, before any steps. Features that are missing throughout stay NaN.

    Examples
    --------
    >>> line = np.outer(np.arange(6.0), [1, 2, 3])
    >>> line[4, 1] = np.nan
    >>> impute(line, 1).values[4].round(3)
    array([ 4.,  8., 12.])
    """
    if isinstance(data, xr.Dataset) and data.attrs.get("format") == FORMAT:
        result, data, reading = data, n_components, options
    else:
        asked = Options(n_components, missing=options.pop("missing", "impute"), **options)
        result, reading = fit(data, replace(asked, scores=False)), asked.reading()
    missing = reading.get("missing") or ("mean" if recorded_options(result)["missing"] == "mean" else "impute")
    if missing not in ("mean", "impute"):
        raise BigPCAError(f'impute fills gaps, and missing={missing!r} does not. Give "impute" or "mean".')
    with meeting(result, data, reading | {"missing": missing}, stepped=False) as (session, matrix, *_):
        labels, dtype = matrix.labels, score_dtype(matrix.input_dtype)
        shape = tuple(labels.feature_sizes.values())
        with Reader(matrix, session.engine) as reader:
            reader.follow(find_route(matrix, of_writing(matrix, "float64", 8 * _BLOCK), session.engine.resources))
            rows = partial(_rows, labels.cells, math.prod(shape), dtype)
            values = reader.lazy(rows, math.prod(shape), dtype, max(1, _BLOCK // math.prod(shape)))
        session.release()
    labeller = Labeller(labels, reserved=())
    dims = labeller.observation_dim, *labeller.feature_dims
    return unstacked(xr.DataArray(values.reshape(-1, *shape), labeller.coords.coords, dims), session.observation_grid)


def _rows(cells: Array | None, width: int, dtype: Any, tiles: Iterator[Tile]) -> Array:
    rows = np.concatenate([(v.dense() if isinstance(v, Sparse) else v).astype(dtype) for _, v in tiles])
    if cells is None:
        return rows
    grid = np.full((len(rows), width), np.nan, dtype)
    grid[:, cells] = rows
    return grid
