"""An amount of memory, as it is allowed for and as it is expected."""

from typing import NamedTuple, Self


class Usage(NamedTuple):
    """Bytes. The ``bound`` is what must fit the budget."""

    bound: int = 0
    likely: int = 0

    def plus(self, bound: int, likely: float | None = None) -> Self:
        return type(self)(self.bound + bound, self.likely + int(bound if likely is None else min(bound, likely)))

    def max(self, other: Self) -> Self:
        """For two stages that follow each other."""
        return type(self)(max(self.bound, other.bound), max(self.likely, other.likely))
