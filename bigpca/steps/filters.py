"""Steps that drop observations or features."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing, warn
from bigpca.matrix.subset import subset_mask
from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.data import Data


@dataclass(frozen=True)
class FilterCells(Step):
    """Keep the observations within all the given bounds, which are inclusive.

    It adds the coordinates ``library_size``, ``gene_count`` and, with ``max_share``, ``pattern_share``.

    Parameters
    ----------
    min_counts, max_counts : float, optional
        Bounds on an observation's total.
    min_genes, max_genes : int, optional
        Bounds on the number of features that are not zero.
    max_share : float, optional
        The largest share of the total, from 0 to 1, that the features matching ``pattern`` may have.
    pattern : str
        A regular expression. Letter case is ignored if no name matches otherwise.

    Examples
    --------
    >>> import bigpca
    >>> table = pd.DataFrame({"MT-CO1": [9, 0, 1, 0], "ACTB": [1, 8, 9, 7], "CD3E": [0, 2, 10, 0]}, index=list("abcd"))
    >>> bigpca.pca(table, 1, steps=[FilterCells(min_genes=2, max_share=0.05)]).library_size.to_series().to_dict()
    {'b': 10.0, 'c': 20.0}
    """

    min_counts: float | None = None
    max_counts: float | None = None
    min_genes: int | None = None
    max_genes: int | None = None
    max_share: float | None = None
    pattern: str = "^MT-"

    needs_counts = True

    def __post_init__(self) -> None:
        self._check_numbers("min_counts", "max_counts", "min_genes", "max_genes", "max_share")
        if (self.max_share or 0) > 1:
            self._refuse("max_share", "a share from 0 to 1, such as 0.05 for 5%")

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | ({"pattern": None} if self.max_share is None else {})

    def forecast(self, data: Data) -> Fitted:
        names = ["library_size", "gene_count", *["pattern_share"] * len(self._marked(data))]
        return Fitted(observations=dict.fromkeys(names, np.zeros(data.shape[0])))

    def fit(self, data: Data) -> Fitted:
        found = self.measure(data, marked := self._marked(data))
        keep = _between(found["library_size"], self.min_counts, self.max_counts)
        keep &= _between(found["gene_count"], self.min_genes, self.max_genes)
        if marked:
            keep &= _between(found["pattern_share"], None, self.max_share)
        return Fitted(features=marked, observations=found, keep_observations=keep)

    def measure(self, data: Data, fitted: Mapping[str, Any]) -> dict[str, Array]:
        marked = fitted["matches"] if fitted else None
        totals, genes, *part = data.counts(self).each(partial(_measure_cells, marked), sparse=True).T
        found = {"library_size": totals.copy(), "gene_count": genes.astype(np.int64)}
        if part:
            found["pattern_share"] = np.divide(part[0], totals, out=np.zeros(len(totals)), where=totals > 0)
        return found

    def _marked(self, data: Data) -> dict[str, Array]:
        return {} if self.max_share is None else {"matches": matching(data.features, self.pattern, self)}


@dataclass(frozen=True)
class FilterGenes(Step):
    """Keep the features within all the given bounds, which are inclusive.

    Parameters
    ----------
    min_cells, max_cells : int, optional
        Bounds on the number of observations in which a feature is not zero.
    min_counts, max_counts : float, optional
        Bounds on a feature's total.
    """

    min_cells: int | None = None
    max_cells: int | None = None
    min_counts: float | None = None
    max_counts: float | None = None

    selects = needs_counts = True

    def __post_init__(self) -> None:
        self._check_numbers(*vars(self))
        if all(bound is None for bound in vars(self).values()):
            raise BigPCAError("FilterGenes was given no bound. Give one, as in FilterGenes(min_cells=3).")

    def fit(self, data: Data) -> Fitted:
        totals, cells = data.counts(self).sum(_measure_genes, sparse=True)
        keep = _between(cells, self.min_cells, self.max_cells) & _between(totals, self.min_counts, self.max_counts)
        return Fitted(keep_features=keep)


@dataclass(frozen=True, eq=False)
class Select(Step):
    """Keep some features from here on. Unlike ``features=``, it lets earlier steps see them all.

    Parameters
    ----------
    features
        Names, a boolean mask over the features that entered the first step, or the name of a boolean annotation.
    """

    features: Any

    selects = True

    @property
    def passes(self) -> int:
        return 0

    def parameters(self) -> dict[str, Any]:
        if isinstance(self.features, str):
            return {"features": self.features}
        values = np.ravel(list(self.features) if isinstance(self.features, set | frozenset) else self.features)
        return {"features": "a mask" if values.dtype == bool else list(map(str, values))}

    def __str__(self) -> str:
        features = self.parameters()["features"]
        return f"Select({listing(features, most=3) if isinstance(features, list) else features})"

    def forecast(self, data: Data) -> Fitted:
        keep = chosen(data, self.features, self)[data.alive]
        return Fitted() if any(entry.step.selects for entry in data.applied) else Fitted(keep_features=keep)

    def fit(self, data: Data) -> Fitted:
        wanted = chosen(data, self.features, self)
        if len(gone := np.flatnonzero(wanted & ~data.alive)):
            names = listing([data.source.labels.feature_name(position) for position in gone[:8]], len(gone))
            warn(f"Select cannot keep {names}, which an earlier step has dropped.")
        return Fitted(keep_features=wanted[data.alive])


def chosen(data: Data, subset: Any, user: Step) -> Array:
    """A mask over the input's features, from what ``features=`` takes."""
    labels = data.source.labels
    try:
        mask = subset_mask([] if subset is None else subset, "features", labels.feature_sizes, labels.coords)
    except BigPCAError as error:
        raise BigPCAError(str(error).replace("features=", user.name)) from None
    assert mask is not None
    return mask.ravel() if labels.cells is None else mask.ravel()[labels.cells]


def matching(names: pd.Index, pattern: Any, user: Step) -> Array:
    """Which names hold a regular expression. One that matches none is surely a mistake."""
    for flags in (0, re.IGNORECASE):
        try:
            expression = re.compile(pattern, flags)
        except (re.error, TypeError, ValueError) as error:
            raise BigPCAError(
                f"In {user.name}, {pattern!r} is not the text of a regular expression: {error}."
            ) from error
        if (found := np.array([bool(expression.search(str(name))) for name in names])).any():
            return found
    raise BigPCAError(
        f"In {user.name}, {pattern!r} matches none of the features, which are {listing(names, most=3)}. "
        "Give a pattern for those names, or leave it out."
    )


def _measure_cells(marked: Array | None, block: Block) -> Array:
    blocks = [block, block.detected(), *([] if marked is None else [block.columns(marked)])]
    return np.column_stack([part.row_sums() for part in blocks])


def _measure_genes(block: Block) -> Array:
    return np.stack([block.column_sums(), block.detected().column_sums()])


def _between(values: Array, low: float | None, high: float | None) -> Array:
    return (values >= (low or 0)) & (values <= (np.inf if high is None else high))
