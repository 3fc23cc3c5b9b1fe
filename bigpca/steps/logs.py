"""Logarithms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.steps.base import Step
from bigpca.steps.block import Block


@dataclass(frozen=True)
class Log1p(Step):
    """The natural logarithm of one plus each value."""

    keeps_zeros = columnwise = needs_counts = takes_fractions = True

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Block:
        return block.map(np.log1p)


@dataclass(frozen=True)
class Log(Step):
    """The logarithm of each value plus a pseudocount. A large pseudocount, such as 32, damps the noise of low counts.

    Parameters
    ----------
    base : float
    pseudocount : float
        With any but 1, sparse data is made dense a tile at a time. With 0, zeros are refused.
    """

    base: float = 2
    pseudocount: float = 1

    columnwise = needs_counts = takes_fractions = True

    def __post_init__(self) -> None:
        self._check_numbers("base", "pseudocount")
        if self.base is None or self.base <= 1:
            self._refuse("base", "a number above 1, such as 2 or 10")
        if self.pseudocount is None:
            self._refuse("pseudocount", "a number from zero up")

    @property
    def keeps_zeros(self) -> bool:  # type: ignore[override]
        return self.pseudocount == 1

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Block:
        if self.pseudocount == 0 and not block.values.all():
            raise BigPCAError("Log has a pseudocount of 0, and the data has zeros. Give a pseudocount above 0.")
        return block.map(self._log)

    def _log(self, values: Array) -> Array:
        return (np.log1p(values) if self.keeps_zeros else np.log(values + self.pseudocount)) / np.log(self.base)
