"""Stores that change another's values one by one, and so are read in just the same way."""

from abc import abstractmethod
from collections.abc import Hashable, Iterator
from copy import copy
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.sparse import Sparse
from bigpca.stores.base import Slab, Store
from bigpca.stores.grid import Box, Shape


class Mapped(Store):
    copies = 1  # Of a slab, while it is changed.

    def __init__(self, source: Store) -> None:
        self.source = source
        for name in (
            "grid",
            "dtype",
            "resident",
            "pace",
            "continuous",
            "keepable",
            "sparsity",
            "dask_arrays",
            "backing",
        ):
            setattr(self, name, getattr(source, name))

    @abstractmethod
    def changed(self, box: Box, values: Any) -> Any:
        """It may not write to the values."""

    def read(self, box: Box) -> Array:
        return self.changed(box, self.source.read(box))

    def streams(self, box: Shape) -> bool:
        return self.source.streams(box)

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        return (Slab(part, self.changed(part, values)) for part, values in self.source.slabs(box, size))

    def footprint(self, slab: Shape) -> int:
        size = 8 * self.sparsity.slab(slab[0]) if self.sparsity else self.size_of(slab)
        return self.source.footprint(slab) + self.copies * size

    def keys(self, box: Box) -> list[Hashable]:
        return self.source.keys(box)

    def bound(self, box: Box, blocks: Iterator[Any]) -> Store:
        bound = copy(self)
        bound.source = self.source.bound(box, blocks)
        return bound


class Filled(Mapped):
    """NaN becomes its feature's entry in ``fills``, which is like the store with one observation on ``axis``."""

    copies = 2

    def __init__(self, source: Store, fills: Array, axis: int) -> None:
        super().__init__(source)
        self.dtype = np.result_type(source.dtype, np.float32)
        self.fills, self.axis = fills.astype(self.dtype), axis

    def changed(self, box: Box, values: Any) -> Any:
        fills = self.fills[tuple(slice(None) if axis == self.axis else span for axis, span in enumerate(box))]
        if not isinstance(values, Sparse):
            values = values.astype(self.dtype)
            np.copyto(values, fills, where=np.isnan(values))
            return values
        assert self.sparsity is not None
        features = values.indices if self.sparsity.major == self.axis else values.line_of_entries()
        return values.with_data(np.where(np.isnan(values.data), fills.ravel()[features], values.data))
