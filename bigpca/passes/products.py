"""The second pass: multiply the data by the vectors of its shorter side, to get those of the longer."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import dask.array as da
import numpy as np

from bigpca.blocks import Array, kernels
from bigpca.errors import BigPCAError
from bigpca.matrix import Tile
from bigpca.passes.features import Scaling
from bigpca.passes.moments import standardise_columns
from bigpca.passes.reader import Reader
from bigpca.passes.sinks import Sink, Written

_LAZY_BLOCK = 2**21  # Elements.


class Squares(NamedTuple):
    """The sums of squares of a product's columns: a second, independent measure of the squared singular values."""

    sums: Array

    def merge(self, other: Self) -> Self:
        return type(self)(self.sums + other.sums)


class Scorer(NamedTuple):
    """Turns tiles of whole observations into scores."""

    center: Array
    basis: Array
    dtype: Any

    @classmethod
    def of(cls, components: Array, center: Array, scale: Array, precision: str, dtype: Any) -> Self:
        """From components as columns. A feature whose centre is NaN is masked."""
        basis = np.zeros(components.shape, precision)
        np.divide(components, scale[:, None], out=basis, where=~np.isnan(center)[:, None], casting="same_kind")
        return cls(np.array(center, np.float64), basis, dtype)

    def score(self, values: Array) -> Array:
        kernels.subtract_center(values, self.center)
        return values @ self.basis


def multiply(reader: Reader, product: Callable[[Array], Array], sink: Sink, dtype: Any, label: str) -> Array:
    """Write the product of every tile to a sink. Returns the sums of squares of its columns."""
    return reader.fold(partial(_multiply, product, sink, dtype), label).finish(sink).sums


def lazy_scores(reader: Reader, scorer: Scorer) -> da.Array:
    count = scorer.basis.shape[1]
    return reader.lazy(partial(_score_block, scorer), count, scorer.dtype, max(1, _LAZY_BLOCK // count))


def loadings(scaling: Scaling, vectors: Array, values: Array) -> Array:
    """The product of a tile of whole features with vectors over the observations."""
    standardise_columns(values, scaling)
    return values.T @ vectors


def _multiply(product: Callable[[Array], Array], sink: Sink, dtype: Any, tiles: Iterator[Tile]) -> Written:
    sums: Any = 0.0
    pending: list[Tile] = []
    for where, values in tiles:
        rows = product(values)
        sums = sums + kernels.column_squares(rows)
        pending = sink.write([*pending, Tile(where, rows.astype(dtype, copy=False))])
    return Written(Squares(sums), sink, pending)


def _score_block(scorer: Scorer, tiles: Iterator[Tile]) -> Array:
    scores = np.concatenate([scorer.score(tile.values) for tile in tiles], dtype=scorer.dtype)
    if not np.isfinite(scores).all():
        raise BigPCAError(
            "The data has NaN or infinite values, so it has no scores. bigpca.moments says where they are."
        )
    return scores
