"""What a step is given: some whole observations, dense or sparse."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.sparse import Picker, Sparse
from bigpca.errors import BigPCAError


@dataclass(frozen=True)
class Block:
    """Observations by features, all finite.

    ``values`` is a float64 array that may be changed in place, unless the step takes sparse blocks: then use
    the methods, which work on both kinds. ``annotations`` has the coordinates that the step asked for.
    """

    values: Any
    annotations: Mapping[str, Any] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    def map(self, function: Callable[..., Array], *per_feature: Array) -> Self:
        """``function(values, *per_feature)``, element by element. It must take zero to zero."""
        if not isinstance(self.values, Sparse):
            return replace(self, values=function(self.values, *per_feature))
        if np.any(function(np.zeros(self.shape[1] if per_feature else 1), *per_feature)):
            raise BigPCAError("A step that says it keeps zeros turned one into another value. Remove its keeps_zeros.")
        arguments = (array[self.values.indices] for array in per_feature)
        data = function(self.values.data.astype(np.float64), *arguments)
        return replace(self, values=self.values.with_data(np.asarray(data, np.float64)))

    def scale_rows(self, factors: Array) -> Self:
        sparse = isinstance(self.values, Sparse)
        return replace(self, values=self.values.scaled(factors) if sparse else self.values * factors[:, None])

    def row_sums(self) -> Array:
        return self.values.line_sums() if isinstance(self.values, Sparse) else self.values.sum(axis=1)

    def column_sums(self) -> Array:
        return self.values.column_sums() if isinstance(self.values, Sparse) else self.values.sum(axis=0)

    def detected(self) -> Self:
        """One where a value is not zero."""
        if isinstance(self.values, Sparse):
            return replace(self, values=self.values.with_data((self.values.data != 0).astype(np.float32)))
        return replace(self, values=(self.values != 0).astype(np.float64))

    def columns(self, mask: Array) -> Self:
        return replace(self, values=Picker(np.flatnonzero(mask), len(mask))(self.values))

    def dense_rows(self, elements: int = 2**18) -> Iterator[Array]:
        """The values as dense arrays of a few rows each."""
        if not isinstance(self.values, Sparse):
            return iter([self.values])
        return (piece.dense() for _, piece in self.values.pieces(max(1, elements // self.shape[1])))
