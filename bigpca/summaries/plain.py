"""Summaries that are just sums, lists in order, or the largest few."""

from typing import Any, NamedTuple, Self

import numpy as np

from bigpca.blocks import Array


class Total(NamedTuple):
    """Arrays add up, and lists join."""

    value: Any

    def merge(self, other: Self) -> Self:
        return type(self)(self.value + other.value)


class Several(NamedTuple):
    """Summaries that each merge with their own kind."""

    parts: list[Any]

    def merge(self, other: Self) -> Self:
        return type(self)([ours.merge(theirs) for ours, theirs in zip(self.parts, other.parts, strict=True)])


class Largest(NamedTuple):
    """At ``most`` so many values, largest first, each with a row in every one of the ``details``."""

    most: int
    values: Array
    details: tuple[Array, ...]

    @property
    def threshold(self) -> float:
        """What a value must exceed to get in."""
        return self.values[-1] if len(self.values) == self.most else -np.inf

    def merge(self, other: Self) -> Self:
        values = np.concatenate([self.values, other.values])
        order = np.argsort(-values, kind="stable")[: self.most]
        details = (np.concatenate(pair)[order] for pair in zip(self.details, other.details, strict=True))
        return type(self)(self.most, values[order], tuple(details))
