"""A copy of a store that stays in the workers' memory between passes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from bigpca.blocks.sparse import Sparse, float_dtype, narrowed
from bigpca.libraries import da
from bigpca.stores.base import Slab, Store
from bigpca.stores.grid import Box, Grid, Shape
from bigpca.stores.stash import index_dtype


class Slabs(Store):
    """Compact copies of the slabs that a task read, to be delivered again as they were."""

    resident = True

    def __init__(self, slabs: Iterable[Slab], dtype: np.dtype[Any], copied: bool = False) -> None:
        self.dtype, self.kept = dtype, list(slabs) if copied else [Slab(box, _compact(values)) for box, values in slabs]

    def __sizeof__(self) -> int:
        """By which Dask places tasks beside it, and spills it."""
        arrays = (
            array for _, values in self.kept for array in (values.arrays if isinstance(values, Sparse) else [values])
        )
        return sum(array.nbytes for array in arrays)

    def footprint(self, slab: Shape) -> int:
        return 0

    def slabs(self, box: Box, size: int | None) -> Iterator[Slab]:
        for part, values in self.kept:
            if all(a.start < b.stop and b.start < a.stop for a, b in zip(part, box, strict=True)):
                sparse = isinstance(values, Sparse)
                yield Slab(
                    part,
                    values.with_data(values.data.astype(float_dtype(self.dtype), copy=False)) if sparse else values,
                )


def _compact(values: Any) -> Any:
    if not isinstance(values, Sparse):
        return np.array(values)
    data = narrowed(values.data)
    indices = values.indices.astype(index_dtype(values.width))
    return replace(values, indices=indices, data=data.copy() if data is values.data else data)


class OnWorkers(Store):
    """Each block of ``array`` is the `Slabs` of one band. If a worker dies, Dask reads its bands again."""

    resident = True

    def __init__(self, source: Store, axis: int, starts: Sequence[int], array: da.Array) -> None:
        self.grid, self.dtype, self.sparsity = (
            Grid.bands(source.shape, axis, [0, *starts[1:]]),
            source.dtype,
            source.sparsity,
        )
        self.dask_arrays, self._name, self.axis = (array,), array.name, axis

    @property
    def futures(self) -> list[Any]:
        return list(self.dask_arrays[0].dask.values())

    def remove(self) -> None:
        for future in self.futures:
            future.release()

    def footprint(self, slab: Shape) -> int:
        return 8 * self.sparsity.slab(slab[0]) if self.sparsity else 0

    def keys(self, box: Box) -> list[Hashable]:
        return [(self._name, part.key[self.axis], 0) for part in self.grid.overlaps(box)]

    def bound(self, box: Box, blocks: Iterator[Any]) -> Store:
        bands = islice(blocks, len(self.keys(box)))
        store = Slabs((slab for band in bands for slab in band.kept), self.dtype, copied=True)
        store.sparsity = self.sparsity
        return store
