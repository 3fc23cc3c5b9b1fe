"""Summaries that are just sums, or lists in order."""

from typing import Any, NamedTuple, Self


class Total(NamedTuple):
    """Arrays add up, and lists join."""

    value: Any

    def merge(self, other: Self) -> Self:
        return type(self)(self.value + other.value)
