"""``clip=``, which comes last and does the scaling itself, since the clipped values are not scaled again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.data import Data


@dataclass(frozen=True)
class Clip(Step):
    """Its output is less what a zero becomes, which centring removes anyway, and so sparse data stays sparse."""

    bound: float
    center: bool
    scale: bool
    ddof: float

    keeps_zeros = columnwise = True

    def fit(self, data: Data) -> Fitted:
        (moments,) = data.moments()
        deviation = np.sqrt(moments.m2 / (moments.n - self.ddof)) if self.scale else np.ones(data.shape[1])
        middle, reach = moments.mean * self.center, self.bound * deviation
        return Fitted(features={"low": middle - reach, "high": middle + reach, "scale": np.where(reach, deviation, 1)})

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Block:
        return block.map(_clipped, fitted["low"], fitted["high"], offset(fitted), fitted["scale"])

    def __str__(self) -> str:
        return f"{'Scale, then clip' if self.scale else 'Clip'} at ±{self.bound:g}"


def offset(fitted: Mapping[str, Any]) -> Array:
    """What a zero becomes."""
    return np.clip(0, fitted["low"], fitted["high"])


def _clipped(values: Array, low: Array, high: Array, zero: Array, scale: Array) -> Array:
    values = np.clip(values, low, high, out=values)
    values -= zero
    values /= scale
    return values
