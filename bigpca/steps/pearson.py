"""Analytic Pearson residuals (Lause, Berens and Kobak, 2021)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.options import is_number
from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.data import Data


@dataclass(frozen=True)
class PearsonResiduals(Step):
    """Each count's residual from a negative binomial in which every cell has the same mix of genes.

    It takes the place of normalising and taking logs. Sparse data is made dense a tile at a time.

    Parameters
    ----------
    theta : float
        The variance is ``mean + mean**2 / theta``; infinity gives a Poisson model.
    clip : float, optional
        Bound on the residuals, on both sides. By default, the square root of the number of observations.
    """

    theta: float = 100
    clip: float | None = None

    needs_counts = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not ((is_number(value) and value > 0) or value == math.inf or (name, value) == ("clip", None)):
                self._refuse(name, "a number above zero")

    def fit(self, data: Data) -> Fitted:
        totals = data.counts(self).sum(Block.column_sums, sparse=True)
        return Fitted({"bound": self.clip or math.sqrt(data.shape[0])}, {"totals": totals})

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Array:
        residuals, totals = block.values, fitted["totals"]
        expected = np.outer(block.row_sums(), totals / (totals.sum() or 1))
        residuals -= expected
        spread = expected / float(self.theta)
        spread += 1
        spread *= expected
        spread[expected == 0] = np.inf  # Where nothing is expected, the residual is zero.
        residuals /= np.sqrt(spread, out=spread)
        return residuals.clip(-float(fitted["bound"]), float(fitted["bound"]), out=residuals)
