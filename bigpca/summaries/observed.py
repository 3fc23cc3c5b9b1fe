"""Moments of the values that are there."""

from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array


class Observed(NamedTuple):
    """For each feature: its gaps, and the weight, mean and squared deviations of its other values."""

    gaps: Array
    weight: Array
    mean: Array
    m2: Array

    def merge(self, other: Self) -> Self:
        weight, distance = self.weight + other.weight, other.mean - self.mean
        share = np.divide(other.weight, weight, out=np.zeros_like(weight), where=weight > 0)
        m2 = self.m2 + other.m2 + distance**2 * self.weight * share
        return type(self)(self.gaps + other.gaps, weight, self.mean + distance * share, m2)
