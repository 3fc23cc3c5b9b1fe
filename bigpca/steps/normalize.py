"""Divide each observation by its size."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.options import is_number
from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.data import Data


@dataclass(frozen=True)
class Normalize(Step):
    """Make observations of different depth comparable. One without counts stays zero.

    Parameters
    ----------
    total : float, "median" or "median_ratio"
        Scale each observation to this total, or to the median of the totals that are not zero.
        ``"median_ratio"`` divides by DESeq2's size factors, and adds them as the coordinate ``size_factor``.

    Examples
    --------
    >>> import bigpca
    >>> counts = np.array([[10, 20, 30], [40, 80, 500]])
    >>> bigpca.pca(counts, 1, steps=[Normalize("median_ratio")]).size_factor.values
    array([0.5, 2. ])
    """

    total: float | str = "median"

    keeps_zeros = needs_counts = True

    def __post_init__(self) -> None:
        if not (
            self.total in ("median", "median_ratio")
            if isinstance(self.total, str)
            else is_number(self.total) and self.total > 0
        ):
            self._refuse("total", 'a number above zero such as 1e4, "median" or "median_ratio"')

    @property
    def passes(self) -> int:
        return {"median": 1, "median_ratio": 2}.get(str(self.total), 0)

    def forecast(self, data: Data) -> Fitted:
        return Fitted(observations={"size_factor": np.ones(data.shape[0])} if self.measures else {})

    def fit(self, data: Data) -> Fitted:
        if self.total == "median_ratio":
            return self._fit_ratios(data.counts(self))
        if self.total != "median":
            return Fitted({"total": float(self.total)})
        totals = data.counts(self).each(Block.row_sums, sparse=True)
        return Fitted({"total": float(np.median(totals[totals > 0])) if totals.any() else 1.0})

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Block:
        sizes = block.row_sums() / fitted["total"] if "total" in fitted else _size_factors(fitted["reference"], block)
        return block.scale_rows(1 / np.where(sizes > 0, sizes, 1))

    def measure(self, data: Data, fitted: Mapping[str, Any]) -> dict[str, Array]:
        return {"size_factor": data.counts(self).each(partial(_size_factors, fitted["reference"]), sparse=True)}

    @property
    def measures(self) -> bool:
        return self.total == "median_ratio"

    def _fit_ratios(self, data: Data) -> Fitted:
        logs, detected = data.sum(_log_sums, sparse=True)
        if not (everywhere := detected == data.shape[0]).any():
            raise BigPCAError(
                "Median ratios need a feature that is above zero in every observation, and there is none. "
                'Check transpose=, drop nearly empty observations, or use Normalize("median").'
            )
        reference = np.where(everywhere, logs / data.shape[0], np.nan)  # The log of each geometric mean.
        return Fitted(features={"reference": reference}, observations=self.measure(data, {"reference": reference}))


def _log_sums(block: Block) -> Array:
    detected = block.detected().column_sums()
    return np.stack([block.map(lambda values: np.log(np.where(values > 0, values, 1))).column_sums(), detected])


def _size_factors(reference: Array, block: Block) -> Array:
    usable, factors = np.isfinite(reference), []
    for rows in block.columns(usable).dense_rows() if usable.any() else ():
        if not (counted := np.count_nonzero(rows > 0, axis=1)).all():
            break
        # Logarithms keep the order, so only the middle two ratios need one. Zeros sort first.
        ratios = np.sort(rows * np.exp(-reference[usable]), axis=1)
        middle = ratios.shape[1] - 1 - np.column_stack([(counted - 1) // 2, counted // 2])
        factors.append(np.sqrt(np.take_along_axis(ratios, middle, axis=1)).prod(axis=1))
    if sum(map(len, factors)) < block.shape[0]:
        raise BigPCAError(
            "An observation has no count in any of the features that the size factors were fitted on. "
            "Leave it out with observations=."
        )
    return np.concatenate(factors)
