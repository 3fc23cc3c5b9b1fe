"""Fitted steps as one function of tiles, which drops each feature as early as it can."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.sparse import Picker, Sparse, stored, widened
from bigpca.errors import BigPCAError
from bigpca.matrix import Derived, Labels, Matrix, Tile
from bigpca.steps.base import Step
from bigpca.steps.block import Block

_LARGEST_LOG = 15


class GapError(BigPCAError):
    """A step met NaN or infinity. A pass over the input can say more."""


class Applied(NamedTuple):
    """A fitted step. Its arrays and masks have an entry for each input feature."""

    step: Step
    values: Mapping[str, Any]
    features: Mapping[str, Array]
    seen: Array
    kept: Array
    renamed: Mapping[str, str] = {}  # Coordinates that it added, where their own names were taken.


def needs(applied: Sequence[Applied], wanted: Array) -> list[Array]:
    """The features that each step must be given for the last to give those wanted, and then those."""
    masks = [wanted]
    for entry in reversed(applied):
        masks.append(entry.seen if entry.step.changes_values and not entry.step.columnwise else masks[-1])
    return masks[::-1]


def check_annotations(step: Step, labels: Labels) -> None:
    """Once it is known which observations the step will meet."""
    for name in step.annotations:
        labels.annotation(name, step.name)


def derive(
    matrix: Matrix,
    present: Array,
    applied: Sequence[Applied],
    wanted: Array,
    pad: bool = False,
    doubts: set[str] | None = None,
) -> tuple[Derived, Array]:
    """The ``wanted`` input features after the steps, and which they are, in the order in which they come.

    ``present`` says which input feature each of the matrix's is. With ``pad``, the others are zero.
    Steps for counts that seem to meet logarithms add their names to ``doubts``.
    """
    *masks, _ = needs(applied, wanted) if applied else (wanted, wanted)
    matrix, columns = matrix.narrowed(features=masks[0][present]), present[masks[0][present]]
    real = columns
    columns = np.concatenate([columns, np.setdiff1d(np.flatnonzero(masks[0]), columns)]) if pad else columns
    chain = _Chain(matrix.labels, real, len(columns), doubts)
    if applied:
        columns = chain.sort(columns)
    for entry, mask in zip(applied, masks, strict=False):
        if entry.step.changes_values:
            columns = chain.select(columns, mask)
            chain.add(entry, columns)
    columns = chain.select(columns, wanted)
    sparse = bool(matrix.sparsity) and all(e.step.keeps_zeros for e in applied if e.step.changes_values)
    return Derived(matrix, chain, len(columns), sparse, np.float64), columns


class _Stage(NamedTuple):
    step: Step
    fitted: Mapping[str, Any]
    annotations: Mapping[str, Any]
    columns: Array


class _Chain:
    def __init__(self, labels: Labels, columns: Array, width: int, doubts: set[str] | None) -> None:
        self._doubts = doubts
        self._first: _Stage | None = None
        self._stages: list[_Stage | Picker] = []
        self._labels: Labels | None = labels
        self._columns, self._width = columns, width

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_labels": None}  # They are large, and serve only to word an error.

    def sort(self, columns: Array) -> Array:
        """Into the fitted order, on which a step may rely."""
        if (np.diff(columns) < 0).any():
            self._stages.append(Picker(np.argsort(columns), len(columns)))
        return np.sort(columns)

    def select(self, columns: Array, mask: Array) -> Array:
        if not (keep := mask[columns]).all():
            self._stages.append(Picker(np.flatnonzero(keep), len(keep)))
        return columns[keep]

    def add(self, entry: Applied, columns: Array) -> None:
        assert self._labels is not None
        fitted = {**entry.values, **{name: array[..., columns] for name, array in entry.features.items()}}
        annotations = {
            name: self._labels.annotation(name, entry.step.name, complete=False) for name in entry.step.annotations
        }
        self._stages.append(stage := _Stage(entry.step, fitted, annotations, columns))
        self._first = self._first or stage

    def __call__(self, tiles: Iterator[Tile], dense_rows: int) -> Iterator[Tile]:
        tiles = map(self._enter, tiles)
        for stage in self._stages:
            if isinstance(stage, _Stage) and not stage.step.keeps_zeros:
                tiles = dense_tiles(tiles, dense_rows)
            tiles = _each(self._apply, stage, tiles)
        return tiles

    def _enter(self, tile: Tile) -> Tile:
        values = stored(tile.values)
        if values.size and not np.isfinite([values.min(), values.max()]).all():
            raise GapError("The data has NaN or infinite values. bigpca.moments says where they are.")
        return Tile(tile.where, widened(tile.values, self._width))

    def _apply(self, stage: _Stage | Picker, tile: Tile) -> Any:
        if isinstance(stage, Picker):
            return stage(tile.values)
        step, values = stage.step, tile.values
        if step.needs_counts and stored(values).min(initial=0) < 0:
            raise self._negative(stage, tile)
        wants_counts = stage is self._first and step.needs_counts and not step.takes_fractions
        if self._doubts is not None and wants_counts and _seems_logged(tile):
            self._doubts.add(step.name)
        annotations = {name: column[tile.where] for name, column in stage.annotations.items()}
        output = step.apply(Block(values, annotations), stage.fitted)
        output = output.values if isinstance(output, Block) else output
        if np.shape(output) != values.shape or isinstance(output, Sparse) != isinstance(values, Sparse):
            raise BigPCAError(
                f"{step.name}.apply must return a block of the shape and kind that it is given. To drop features or "
                "observations, return keep_features or keep_observations from fit."
            )
        return output if isinstance(output, Sparse) else np.asarray(output, np.float64)

    def _negative(self, stage: _Stage, tile: Tile) -> BigPCAError:
        values, at = stored(tile.values), int(stored(tile.values).argmin())
        sparse = isinstance(tile.values, Sparse)
        row, column = (
            (tile.values.line_of_entries()[at], tile.values.indices[at]) if sparse else divmod(at, values.shape[1])
        )
        assert isinstance(tile.where, slice)
        row, place = tile.where.start + int(row), np.flatnonzero(self._columns == stage.columns[column])
        where = f"observation number {row:,}"
        if self._labels is not None and len(place):
            where = (
                f"observation {self._labels.observation_name(row)}, feature {self._labels.feature_name(int(place[0]))}"
            )
        return BigPCAError(
            f"{stage.step.name} needs counts, and met the negative value {values.flat[at]:.4g} at {where}. Give raw "
            "counts, such as AnnData's raw or a layer with array=, and put this step before any that centres them."
        )


def _seems_logged(tile: Tile) -> bool:
    """Going by the first tile: estimated counts have fractions too, but reach far higher."""
    values, first = stored(tile.values), isinstance(tile.where, slice) and tile.where.start == 0
    return bool(
        first and 2 < values.max(initial=0) < _LARGEST_LOG and (values % 1 != 0).sum() > np.count_nonzero(values) / 2
    )


def _each(apply: Callable[[Any, Tile], Any], stage: _Stage | Picker, tiles: Iterator[Tile]) -> Iterator[Tile]:
    return (Tile(tile.where, apply(stage, tile)) for tile in tiles)


def dense_tiles(tiles: Iterator[Tile], rows: int, densify: Callable[[Sparse], Array] = Sparse.dense) -> Iterator[Tile]:
    """Sparse ones come in pieces of so many rows."""
    for where, values in tiles:
        if not isinstance(values, Sparse):
            yield Tile(where, values)
            continue
        assert isinstance(where, slice)
        for start, piece in values.pieces(rows):
            yield Tile(slice(where.start + start, where.start + start + len(piece)), densify(piece))
