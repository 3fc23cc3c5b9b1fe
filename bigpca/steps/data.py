"""The data as a step sees it while it is fitted."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.blocks.kernels import UNWEIGHTED
from bigpca.errors import BigPCAError
from bigpca.matrix import Labels, Matrix, Tile
from bigpca.matrix.annotations import free_name
from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.chain import Applied, derive
from bigpca.summaries import Moments, Several, Tally, Total

# Folds a function over a matrix's rows, given the bytes of one summary and of all the values for the observations.
Run = Callable[[Matrix, Callable[[Iterator[Tile]], Any], int, int], Any]
Columns = Mapping[str, Any]  # Each has a value for every observation.

_FEW_NUMBERS = 4 * 8  # Bytes for each feature or observation.


class _Checked(Step):
    """It changes nothing, but has the blocks checked, and made dense unless they may be ``sparse``."""

    columnwise = True

    def __init__(self, sparse: bool, counts_for: Step | None = None) -> None:
        self._name = "" if counts_for is None else counts_for.name
        fractions = counts_for is None or counts_for.takes_fractions
        vars(self).update(keeps_zeros=sparse, needs_counts=counts_for is not None, takes_fractions=fractions)

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Block:
        return block

    @property
    def name(self) -> str:
        return self._name


@dataclass(frozen=True)
class Data:
    """Each of ``sum``, ``each`` and ``moments`` is one pass over the blocks, within the budget and on the cluster."""

    source: Matrix
    present: Array  # Which input feature each of the source's is.
    alive: Array  # Which input features are left.
    run: Run
    applied: tuple[Applied, ...] = ()  # The steps that the source has yet to go through.
    doubts: set[str] | None = None  # See `derive`.

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], int(self.alive.sum())

    @property
    def labels(self) -> Labels:
        return self.source.labels.narrowed(None, self.alive[self.present])

    @property
    def features(self) -> pd.Index:
        """The features' names, or else their positions."""
        labels = self.labels
        (dim, *field) = labels.feature_sizes
        return pd.RangeIndex(self.shape[1]) if field or dim not in labels.coords.indexes else labels.coords.indexes[dim]

    def sum(
        self,
        function: Callable[[Block], Any],
        sparse: bool = False,
        annotations: Columns | None = None,
        nbytes: int = 0,
    ) -> Array:
        """The sum of what a function makes of each block.

        A block has its rows of ``annotations``. Give the sum's ``nbytes`` if that is over 32 for each feature.
        """
        fold = partial(_sum, function, annotations or {})
        return self.run(self._blocks(sparse), fold, max(nbytes, _FEW_NUMBERS * self.shape[1]), 0).value

    def each(self, function: Callable[[Block], Array], sparse: bool = False) -> Array:
        """What a function makes of each block, joined: a value or a short row for each observation."""
        fold = partial(_each, function)
        return np.concatenate(self.run(self._blocks(sparse), fold, 0, _FEW_NUMBERS * self.shape[0]).value)

    def moments(self, groups: Array | None = None) -> list[Moments]:
        """The features' ``n``, ``mean`` and summed squared deviations ``m2``, in each group numbered from 0."""
        count = 1 if groups is None else int(groups.max()) + 1
        fold = partial(group_moments, self.shape[1], groups, count)
        return self.run(self._blocks(True), fold, 2 * _FEW_NUMBERS * count * self.shape[1], 0).parts

    def annotation(self, name: str, user: Step, complete: bool = True) -> Any:
        """A coordinate of the observations, as numbers or a ``pandas.Categorical``. If ``complete``, it has no gaps."""
        return self.source.labels.annotation(name, user.name, complete)

    def counts(self, user: Step) -> Self:
        """The same data, refused in a step's name if it has a negative value."""
        return self.after(_Checked(True, user), Fitted())

    def raw(self) -> Self:
        """The same observations and features, with the values that they came with. It is for steps that select."""
        return replace(self, applied=())

    def before_last_change(self) -> Self:
        last = max(number for number, entry in enumerate(self.applied) if entry.step.changes_values)
        return replace(self, applied=self.applied[:last])

    def after(self, step: Step, fitted: Fitted) -> Self:
        """The data as this step leaves it."""
        _check(step, fitted, self.shape)
        alive, features = self.alive.copy(), {}
        for name, array in fitted.features.items():
            array = np.asarray(array)
            features[name] = np.full(
                (*array.shape[:-1], len(alive)), np.nan if array.dtype.kind == "f" else 0, array.dtype
            )
            features[name][..., self.alive] = array
        if fitted.keep_features is not None:
            alive[self.alive] = fitted.keep_features
        labels, renamed = self.source.labels, dict[str, str]()
        for name, values in fitted.observations.items():
            labels = labels.annotated({(free := free_name(name, labels.coords)): values})
            renamed |= {name: free} if free != name else {}
        source = replace(self.source, labels=labels)
        applied = (*self.applied, Applied(step, fitted.values, features, self.alive, alive, renamed))
        return replace(self, source=source.narrowed(fitted.keep_observations), alive=alive, applied=applied)

    def matrix(self) -> Matrix:
        """A matrix that applies the steps as it is read."""
        if not any(entry.step.changes_values for entry in self.applied):
            return self.source.narrowed(features=self.alive[self.present])
        store, _ = derive(self.source, self.present, self.applied, self.alive, doubts=self.doubts)
        return Matrix.of_rows(store, self.labels, self.source)

    def _blocks(self, sparse: bool) -> Matrix:
        return self.after(_Checked(sparse), Fitted()).matrix()


def _check(step: Step, fitted: Fitted, shape: tuple[int, int]) -> None:
    if not isinstance(fitted, Fitted):
        raise BigPCAError(f"{step.name}.fit gave a {type(fitted).__name__}. Make it return a bigpca.steps.Fitted.")
    sides = (
        ("observation", shape[0], fitted.keep_observations, fitted.observations),
        ("feature", shape[1], fitted.keep_features, fitted.features),
    )
    for noun, length, mask, arrays in sides:
        if any(np.shape(array)[-1:] != (length,) for array in arrays.values()):
            raise BigPCAError(f"{step.name}.fit must give arrays with an entry for each of the {length:,} {noun}s.")
        if mask is not None and (np.asarray(mask).dtype != bool or getattr(mask, "shape", ()) != (length,)):
            raise BigPCAError(f"{step.name}.fit must give keep_{noun}s as an array of {length:,} booleans.")
        if mask is not None and not mask.any():
            raise BigPCAError(f"{step} keeps none of the {length:,} {noun}s. Loosen it, or check transpose=.")


def _sum(function: Callable[[Block], Any], columns: Columns, tiles: Iterator[Tile]) -> Total:
    blocks = (Block(values, {name: column[where] for name, column in columns.items()}) for where, values in tiles)
    return Total(sum(np.asarray(function(block), np.float64) for block in blocks))


def _each(function: Callable[[Block], Array], tiles: Iterator[Tile]) -> Total:
    return Total([np.array(function(Block(tile.values))) for tile in tiles])


def group_moments(
    width: int, groups: Array | None, count: int, tiles: Iterator[Tile], weights: Array = UNWEIGHTED
) -> Several:
    tally = Tally(width, count)
    for where, values in tiles:
        tally.absorb(values, 0, None if groups is None else groups[where], weights[where] if len(weights) else weights)
    return Several([tally.moments(group) for group in range(count)])
