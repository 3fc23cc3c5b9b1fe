"""Fill gaps from a fitted model, as the data is read."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array, gap_kernels
from bigpca.blocks.sparse import Sparse
from bigpca.matrix import Derived, Matrix, Tile
from bigpca.steps import Step
from bigpca.steps.chain import Applied, dense_tiles
from bigpca.stores.mapped import Filled


class FillGaps(Step):
    """It only names the model among a result's steps. The others take no gaps, so it is applied before them."""


class Model(NamedTuple):
    """Standardised features as ``loadings`` times independent causes, plus ``noise`` of this variance.

    Without any loadings, a gap is filled with its feature's ``center``. That is NaN for a masked one.
    """

    center: Array
    scale: Array
    loadings: Array
    noise: float
    counts: bool = False  # Steps will take the values for counts, so no gap is filled with less than zero.

    @classmethod
    def of_means(cls, means: Array) -> Self:
        return cls(means, np.ones(len(means)), np.empty((len(means), 0)), 1.0)

    @classmethod
    def of_spectrum(cls, center: Array, scale: Array, vectors: Array, variances: Array, noise: float) -> Self:
        noise = max(noise, 1e-12 * variances[0])  # Or a row with few values would have no single solution.
        loadings = np.nan_to_num(vectors) * np.sqrt(np.maximum(variances - noise, 0))
        return cls(center, np.where(np.isfinite(scale), scale, 1), loadings, float(noise))

    @classmethod
    def of_record(cls, record: Applied) -> Self:
        arrays = record.features
        if "loadings" not in arrays:
            return cls.of_means(arrays["center"])
        return cls(arrays["center"], arrays["scale"], np.nan_to_num(arrays["loadings"].T), **record.values)

    def record(self) -> Applied:
        every, more = np.ones(len(self.center), bool), {"scale": self.scale, "loadings": self.loadings.T}
        arrays = {"center": self.center, **(more if self.loadings.size else {})}
        values = {"noise": self.noise, "counts": self.counts} if self.loadings.size else {}
        return Applied(FillGaps(), values, arrays, every, every)

    def take(self, features: Array) -> Self:
        return self._replace(center=self.center[features], scale=self.scale[features], loadings=self.loadings[features])

    def complete(self, unknown_unstored: bool, tiles: Iterator[Tile], dense_rows: int) -> Iterator[Tile]:
        loadings = np.ascontiguousarray(self.loadings)
        vectors, whole = loadings / self.scale[:, None], loadings.T @ loadings + self.noise * np.eye(loadings.shape[1])
        least = 0.0 if self.counts else -np.inf
        densify = _with_unstored_as_gaps if unknown_unstored else Sparse.dense
        for where, values in dense_tiles(tiles, dense_rows, densify):
            gap_kernels.centred_without_gaps(values, self.center, known := np.empty_like(values))
            gap_kernels.complete_rows(
                values, known @ vectors, self.center, self.scale, loadings, whole, self.noise, least
            )
            yield Tile(where, values)


def with_means(matrix: Matrix, means: Array) -> Matrix:
    """It is read just as the matrix is, along either side, and stays sparse."""
    if matrix.store.dtype.kind != "f":
        return matrix
    fills, (axis,) = np.zeros(math.prod(matrix.features.shape)), matrix.observations.axes
    fills[slice(None) if matrix.features.chosen is None else matrix.features.chosen] = means
    store = Filled(matrix.store, np.expand_dims(fills.reshape(matrix.features.shape), axis), axis)
    return replace(matrix, store=store, given_dtype=matrix.input_dtype)


def completed(by_rows: Matrix, model: Model, unknown_unstored: bool) -> Matrix:
    transform = partial(model.complete, unknown_unstored)
    return Matrix.of_rows(Derived(by_rows, transform, by_rows.shape[1], False, np.float64), by_rows.labels, by_rows)


def _with_unstored_as_gaps(lines: Sparse) -> Array:
    dense = lines.dense()
    dense[lines.with_data(np.ones(len(lines.data))).dense() == 0] = np.nan
    return dense
