"""The second pass: multiply the data by the vectors of its shorter side, to get those of the longer."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from bigpca.blocks import Array, kernels
from bigpca.blocks.products import Basis, TransposedSum
from bigpca.blocks.sparse import Sparse, Splitter, Values
from bigpca.errors import BigPCAError
from bigpca.libraries import da
from bigpca.matrix import Tile
from bigpca.passes.features import Scaling
from bigpca.passes.moments import standardised_lines
from bigpca.passes.reader import Reader
from bigpca.passes.sinks import Sink, Written
from bigpca.summaries import Total

_LAZY_BLOCK, _WORTH_WRITING = 2**21, 2**15  # Elements.
_LARGE_MEAN = 16  # Standard deviations. A column that has such a mean is over 99% full.


class Standard(Protocol):
    """How each feature is centred and scaled. One whose centre is NaN is masked."""

    @property
    def center(self) -> Array: ...
    @property
    def scale(self) -> Array: ...
    @property
    def variance(self) -> Array: ...


class Scorer:
    """Turns tiles of whole observations into scores, of ``dtype``, on components that are given as columns."""

    def __init__(self, components: Array, standard: Standard, precision: str, dtype: Any, sparse: bool) -> None:
        self.count, self.dtype, self.center = components.shape[1], dtype, np.array(standard.center, np.float64)
        vectors = np.zeros(components.shape, np.float64 if sparse else precision)
        masked = np.isnan(self.center)
        np.divide(components, standard.scale[:, None], out=vectors, where=~masked[:, None], casting="same_kind")
        self._basis, self._split = Basis(vectors, precision, dense=not sparse, sparse=sparse), None
        if sparse:
            # Subtracting a large mean after multiplying would cancel digits, so such columns are made dense.
            full = masked | (self.center**2 > _LARGE_MEAN**2 * standard.variance)
            self._split, self._implicit = Splitter(full), np.where(full, 0, self.center)
            self._full_center, self._full_vectors = self.center[full], vectors[full]
            self._start = (-self._implicit @ vectors).astype(precision)

    def score(self, values: Values) -> Array:
        pieces = [scores for scores, *_ in self._scored(values, None)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def __call__(self, tile: Tile) -> Array:
        return self.score(tile.values)

    def there_and_back(self, tiles: Iterable[tuple[Values, Array]]) -> Array:
        """The centred tiles, transposed, times their scores, each with any weights."""
        total, sums = TransposedSum(len(self.center), self.count, self._basis.dtype), np.zeros(self.count)
        of_full: Any = 0.0
        for tile, weights in tiles:
            for scores, full, rest in self._scored(tile, None if len(weights) else total):
                if len(weights):
                    own, weights = np.split(weights, [len(scores)])
                    scores *= own[:, None]
                    total.add(rest, scores)
                if full is not None:
                    sums += kernels.column_sums(scores, np.zeros(self.count), kernels.UNWEIGHTED)
                    of_full += full.T @ scores if full.size else 0
        product = total.total()
        if self._split is not None:
            product -= np.outer(self._implicit, sums)
            product[self._split.full.chosen] = of_full
        return product

    def _scored(self, values: Values, back: TransposedSum | None) -> Iterator[tuple[Array, Any, Values]]:
        """Scores; the centred full columns if the tile is sparse; and the rest of it."""
        if self._split is None or not isinstance(values, Sparse):
            kernels.subtract_center(values, self.center)
            yield self._basis.times(values, back=back), None, values
            return
        for full, rest in self._split(values)[1]:
            if full.size:
                kernels.subtract_center(full, self._full_center)
            yield (
                self._basis.times(rest, self._start + full @ self._full_vectors if full.size else self._start, back),
                full,
                rest,
            )


def multiply(
    reader: Reader,
    product: Callable[[Tile], Array],
    sink: Sink,
    dtype: Any,
    label: str,
    vectors: Array | None = None,
    weights: Array = kernels.UNWEIGHTED,
) -> Array:
    """Write the product of every tile to a sink. Returns the weighted sums of squares of its columns.

    Those are a second, independent measure of the squared singular values.
    """
    return reader.write(partial(_multiply, product, dtype, weights), sink, label, vectors, cached=True).value


def lazy_scores(reader: Reader, scorer: Scorer) -> da.Array:
    return reader.lazy(partial(_score_block, scorer), scorer.count, scorer.dtype, max(1, _LAZY_BLOCK // scorer.count))


def column_basis(vectors: Array, precision: str, sparse: bool) -> Basis:
    """Sparse features come as dense tiles too, where they are full."""
    return Basis(vectors, precision, dense=True, sparse=sparse)


def loadings(scaling: Scaling, basis: Basis, tile: Tile) -> Array:
    """The product of a tile of whole features with vectors over the observations."""
    return basis.times(standardised_lines(tile, scaling)[1])


def _multiply(
    product: Callable[[Tile], Array], dtype: Any, weights: Array, sink: Sink, tiles: Iterator[Tile]
) -> Written:
    sums: Any = 0.0
    pending: list[Tile] = []
    fresh = 0
    for tile in tiles:
        rows = product(tile)
        sums = sums + kernels.column_squares(rows * np.sqrt(weights[tile.where, None]) if len(weights) else rows)
        pending.append(Tile(tile.where, rows.astype(dtype, copy=False)))
        if (fresh := fresh + rows.size) >= _WORTH_WRITING:
            pending, fresh = sink.write(pending), 0
    return Written(Total(sums), sink, sink.write(pending))


def _score_block(scorer: Scorer, tiles: Iterator[Tile]) -> Array:
    scores = np.concatenate([scorer(tile) for tile in tiles], dtype=scorer.dtype)
    if not np.isfinite(scores).all():
        raise BigPCAError(
            "The data has NaN or infinite values, so it has no scores. bigpca.moments says where they are."
        )
    return scores
