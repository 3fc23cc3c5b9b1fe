"""Remove the linear effect of annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.linalg

from bigpca.blocks import Array
from bigpca.blocks.products import TransposedSum
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.data import Data

MOST_COLUMNS = 1000
_ALIASED = 1e-10  # Of a column's sum of squares, left over from the columns before it.
_ROWS = 4096
_FEW = 20  # Whole numbers, which may well be batches.

Term = dict[str, Any]  # A name, and either its levels or its mean and spread.


@dataclass(frozen=True)
class RegressOut(Step):
    """Subtract the fitted effect of some annotations from every feature, as limma's ``removeBatchEffect`` does.

    Text, booleans and categories are batches, whose effects sum to zero. Numbers get a slope, about their mean.
    Sparse data is made dense a tile at a time.

    Parameters
    ----------
    covariates : str or list of str
        Coordinates of the observations: columns of ``obs`` or ``metadata``, or those that an earlier step added.
    keep : str or list of str
        Effects that are fitted with them but not removed, such as the treatment.
    categorical : str or list of str
        Which of these are batches although they are numbers.
    """

    covariates: Any
    keep: Any = ()
    categorical: Any = ()

    columnwise = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            names = [value] if isinstance(value, str) else [] if value is None else value
            if not isinstance(names, list | tuple) or not all(isinstance(entry, str) for entry in names):
                raise BigPCAError(
                    f"In RegressOut, {name} must be names of annotations. Add the values themselves with metadata=."
                )
            object.__setattr__(self, name, list(dict.fromkeys(names)))
        if not self.covariates or set(self.covariates) & set(self.keep):
            self._refuse("covariates", "one or more annotations that are not also in keep")
        if set(self.categorical) - {*self.covariates, *self.keep}:
            self._refuse("categorical", "only names that are in covariates or keep")

    @property
    def annotations(self) -> Sequence[str]:
        return self.covariates

    def forecast(self, data: Data) -> Fitted:
        for name in (*self.keep, *self.covariates):
            data.annotation(name, self, complete=False)
        return Fitted()

    def fit(self, data: Data) -> Fitted:
        (n, p), names = data.shape, [*self.keep, *self.covariates]
        columns = {name: data.annotation(name, self) for name in names}
        terms = [self._term(name, column) for name, column in columns.items()]
        owners = np.array([term["name"] for term in terms for _ in term.get("levels", range(2))[1:]], object)
        if len(owners) > MOST_COLUMNS or len(owners) >= n - 1:
            raise BigPCAError(
                f"RegressOut would fit {counted(len(owners), 'effect')} to {counted(n, 'observation')}, which "
                f"{'leaves no variance' if len(owners) >= n - 1 else f'is over the limit of {MOST_COLUMNS:,}'}. "
                "Name fewer annotations, or ones with fewer levels."
            )
        means, cross = _design_moments(terms, columns, n)
        fitted, removed = _independent(cross), np.isin(owners, self.covariates)
        if (removed & ~fitted).any():
            warn(
                f"RegressOut cannot tell all the effects of {listing(set(owners[removed & ~fitted]))} from those of "
                "the annotations that are kept or named earlier, and leaves those effects to them."
            )
        coefficients = np.zeros((len(owners), p))
        if fitted.any():
            sums = data.sum(partial(_design_products, terms, means), True, columns, nbytes=16 * (len(owners) + 8) * p)
            coefficients[fitted] = scipy.linalg.solve(cross[np.ix_(fitted, fitted)], sums.T[fitted], assume_a="pos")
        return Fitted({"terms": terms[len(self.keep) :]}, {"coefficients": coefficients[removed]})

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Array:
        effects = np.dot(_design(fitted["terms"], block.annotations), fitted["coefficients"])
        return np.subtract(block.values, effects, out=effects)

    def _term(self, name: str, column: Any) -> Term:
        if isinstance(column, pd.Categorical) or name in self.categorical:
            levels = _level_names(pd.Categorical(column).remove_unused_categories())
            numeric = pd.to_numeric(levels.str.replace(",", "."), errors="coerce").notna()
            if name not in self.categorical and 1 < len(levels) / 2 < numeric.sum() < len(levels):
                raise BigPCAError(
                    f"The annotation {name!r} holds numbers, but also {listing(levels[~numeric])}. For RegressOut, "
                    "correct those or, if it is a batch, add it to categorical."
                )
            return {"name": name, "levels": levels.tolist()}
        distinct = np.unique(column)
        counts_up = column.dtype.kind in "iu" and distinct[0] in (0, 1) and distinct[-1] - distinct[0] < len(distinct)
        if (
            column.dtype.kind in "iu"
            and 2 < len(distinct) < len(column)
            and (counts_up or len(distinct) <= min(_FEW, len(column) // 2))
        ):
            warn(
                f"RegressOut fits a slope to {name!r}, because it holds numbers. If they number batches, add it to "
                "categorical; if a slope is right, give it as floats."
            )
        values = _numbers(name, column)
        return {"name": name, "mean": float(values.mean()), "spread": float(values.std()) or 1.0}


def _level_names(column: pd.Categorical) -> pd.Index:
    """As text, in which 1 and 1.0 are one batch."""
    names = column.categories.astype(str)
    return names.str.removesuffix(".0") if column.categories.dtype.kind == "f" else names


def _numbers(name: str, column: Any) -> Array:
    if not isinstance(column, pd.Categorical):
        # Times come in ticks of any length.
        ticks = column - np.zeros((), column.dtype) if column.dtype.kind == "M" else column
        values = ticks / np.timedelta64(1, "D") if ticks.dtype.kind == "m" else ticks.astype(np.float64)
        if np.isfinite(values).all():
            return values
    raise BigPCAError(f"RegressOut fits a slope to {name!r}, which must hold finite numbers. Correct it.")


def _design(terms: Sequence[Term], annotations: Mapping[str, Any]) -> Array:
    parts = []
    for term in terms:
        name, column = term["name"], annotations[term["name"]]
        if "levels" not in term:
            parts.append((_numbers(name, column)[:, None] - term["mean"]) / term["spread"])
            continue
        column, levels = pd.Categorical(column), len(term["levels"])
        codes = pd.Index(term["levels"]).get_indexer(_level_names(column))[column.codes]
        if (codes < 0).any():
            raise BigPCAError(
                f"RegressOut has no effect for {listing(set(column[codes < 0]))} in {name!r}: it was fitted on "
                f"{listing(term['levels'])}. Spell it alike, or fit again with the new batch."
            )
        parts.append((codes[:, None] == np.arange(levels - 1)) - (codes[:, None] == levels - 1).astype(np.float64))
    return np.hstack(parts)


def _design_moments(terms: Sequence[Term], columns: Mapping[str, Any], n: int) -> tuple[Array, Array]:
    """The means of the design's columns, and their centred cross product."""
    sums: Any = 0.0
    cross: Any = 0.0
    for start in range(0, n, _ROWS):
        design = _design(terms, {name: column[start : start + _ROWS] for name, column in columns.items()})
        sums, cross = sums + design.sum(axis=0), cross + design.T @ design
    return sums / n, cross - np.outer(sums, sums) / n


def _independent(cross: Array) -> Array:
    """Which columns are not combinations of those before them."""
    rest, found = cross.copy(), np.zeros(len(cross), bool)
    for i in range(len(cross)):
        if rest[i, i] > _ALIASED * max(cross[i, i], 1):
            found[i] = True
            rest[i:, i:] -= np.outer(rest[i:, i], rest[i, i:] / rest[i, i])
    return found


def _design_products(terms: Sequence[Term], means: Array, block: Block) -> Array:
    total = TransposedSum(block.shape[1], len(means), np.float64)
    total.add(block.values, _design(terms, block.annotations) - means)
    return total.total()
