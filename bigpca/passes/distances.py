"""How far each observation lies from the centre: along the components, and away from them."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigpca.blocks import Array, kernels, sparse_kernels
from bigpca.blocks.sparse import Sparse, Values
from bigpca.matrix import Tile
from bigpca.passes.products import Scorer, Standard
from bigpca.passes.sinks import Sink, Written
from bigpca.summaries import Largest, Several

PIECE = 2**16  # Elements that are made dense at once.
_CANCELLED = 1e-7  # A smaller share of a squared length has lost half its digits in the subtraction.


class Measurer(Scorer):
    """A scorer that also gives each observation's squared length, once it is centred and scaled."""

    def __init__(self, components: Array, standard: Standard, precision: str, dtype: Any, sparse: bool) -> None:
        super().__init__(components, standard, precision, dtype, sparse)
        self.weights = np.where(np.isnan(self.center), 0, 1 / standard.scale)

    def measured(self, values: Values) -> tuple[Array, Array]:
        """The scores and the squared lengths. A dense tile is left centred."""
        pieces: Any = list(self._scored(values, None))
        squared = self.weights**2
        scores = np.concatenate([scores for scores, *_ in pieces])
        if self._split is None or not isinstance(values, Sparse):
            return scores, kernels.row_squares(values, squared)
        of_full = np.concatenate([np.square(full) @ squared[self._split.full.chosen] for _, full, _ in pieces])
        squared[self._split.full.chosen] = 0
        stored = sparse_kernels.shifted_squares(*values.arrays, self._implicit, squared)
        return scores, of_full + stored + self._implicit**2 @ squared

    def standardised(self, values: Values, rows: Array) -> Iterator[tuple[Array, Array]]:
        """Some rows of a tile that has been measured, a few at a time: which, and their values."""
        for part in np.array_split(rows, -(-len(rows) // max(1, PIECE // len(self.center)))) if len(rows) else ():
            dense: Any = values[part]
            if isinstance(dense, Sparse):
                kernels.subtract_center(dense := dense.dense(), self.center)
            yield part, dense * self.weights


class Cosines(Measurer):
    """In place of scores, their squares as shares of the squared length; at the very centre, zeros."""

    def score(self, values: Values) -> Array:
        scores, lengths = self.measured(values)
        return np.square(scores, dtype=np.float64) / np.where(lengths == 0, 1, lengths)[:, None]


class Distances:
    """Hotelling's T² and the residual Q of each row, and the features that drive the ``most`` largest of each."""

    def __init__(self, measurer: Measurer, components: Array, variances: Array, most: int, drivers: int) -> None:
        self.measurer, self.components, self.variances = measurer, np.nan_to_num(components), variances
        self.most, self.drivers = most, min(drivers, len(components))

    def __call__(self, sink: Sink, tiles: Iterator[Tile]) -> Written:
        """Writes both for each row. The summary has a `Largest` for each, with rows, features and their shares."""
        pending: list[Tile] = []
        nothing = np.empty(0, np.int64), np.empty((0, self.drivers), np.int64), np.empty((0, self.drivers))
        worst = [Largest(self.most, np.empty(0), nothing)] * 2
        for where, values in tiles:
            scores, lengths = self.measurer.measured(values)
            squares = np.square(scores)
            t2, q = squares @ (1 / self.variances), lengths - squares @ np.ones(len(self.variances))
            for rows, dense in self.measurer.standardised(values, np.flatnonzero(q < _CANCELLED * lengths)):
                q[rows] = self._parts_of_q(dense, scores[rows]).sum(axis=1)
            pending = sink.write([*pending, Tile(where, np.column_stack([t2, q]))])
            positions = np.r_[where]
            for number, (statistic, parts_of) in enumerate(
                ((t2, self._parts_of_t2), (q, self._parts_of_q)) if self.drivers else ()
            ):
                entering = np.flatnonzero(statistic > max(0, worst[number].threshold))
                entering = entering[np.argsort(-statistic[entering], kind="stable")[: self.most]]
                for rows, dense in self.measurer.standardised(values, entering):
                    features, parts = self._leading(parts_of(dense, scores[rows]))
                    details = positions[rows], features, parts / statistic[rows, None]
                    worst[number] = worst[number].merge(Largest(self.most, statistic[rows], details))
        return Written(Several(worst), sink, pending)

    def _parts_of_t2(self, rows: Array, scores: Array) -> Array:
        """They sum to T², and some may be negative."""
        return rows * (scores / self.variances @ self.components.T)

    def _parts_of_q(self, rows: Array, scores: Array) -> Array:
        return np.square(rows - scores @ self.components.T)

    def _leading(self, parts: Array) -> tuple[Array, Array]:
        features = np.argpartition(-parts, self.drivers - 1, axis=1)[:, : self.drivers]
        features = np.take_along_axis(features, np.argsort(-np.take_along_axis(parts, features, 1), axis=1), 1)
        return features, np.take_along_axis(parts, features, 1)
