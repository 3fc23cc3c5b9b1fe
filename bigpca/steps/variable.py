"""Keep the most variable features."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing, warn
from bigpca.libraries import require
from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.data import Data
from bigpca.steps.filters import Select, chosen, matching
from bigpca.steps.logs import Log, Log1p
from bigpca.summaries import Moments

FLAVORS = ("variance", "seurat", "seurat_v3")
_BINS, _SPAN = 20, 0.3
_LARGEST_LOG = 40  # No count comes near e to this power.
_FEWEST_FOR_TREND = 20


@dataclass(frozen=True, eq=False)
class TopVariable(Step):
    """Keep the ``n`` most variable features, in the data's order.

    Parameters
    ----------
    n : int
    flavor : {"variance", "seurat", "seurat_v3"}
        ``"variance"`` ranks the values as they are. ``"seurat"`` is for logarithms, and ranks the dispersion of the
        values behind them among features of like mean. ``"seurat_v3"`` ranks the raw counts, whatever steps came
        before, by their variance against its trend with the mean. The last two are those of scanpy.
    exclude : str or list of str, optional
        Features that may not be chosen: names, a mask, or a boolean annotation; any other text is a regular expression.
    batch : str, optional
        An annotation of the observations. Features are ranked within each batch, and the ranks are combined.
    """

    n: int
    flavor: str = "variance"
    exclude: Any = None
    batch: str | None = None

    selects = True

    def __post_init__(self) -> None:
        if isinstance(self.n, bool) or not isinstance(self.n, Integral) or self.n < 1:
            self._refuse("n", "a whole number from 1")
        if self.flavor not in FLAVORS:
            self._refuse("flavor", f"one of {listing(FLAVORS)}")
        if not isinstance(self.batch, str | None):
            raise BigPCAError(
                "In TopVariable, batch must name an annotation. Add the values themselves with metadata=."
            )

    def parameters(self) -> dict[str, Any]:
        listed = pd.api.types.is_list_like(self.exclude)
        return super().parameters() | ({"exclude": Select(self.exclude).parameters()["features"]} if listed else {})

    @property
    def passes(self) -> int:
        return 2 if self.flavor == "seurat_v3" else 1

    @property
    def takes_fractions(self) -> bool:  # type: ignore[override]
        return self.flavor != "seurat_v3"

    def forecast(self, data: Data) -> Fitted:
        if self.flavor == "seurat_v3":
            _loess()
        if self.batch is not None:
            data.annotation(self.batch, self, complete=False)
        return Fitted(keep_features=np.arange(data.shape[1]) < self.n)

    @property
    def needs_counts(self) -> bool:  # type: ignore[override]
        return self.flavor != "variance"

    def fit(self, data: Data) -> Fitted:
        if self.n > data.shape[1] and data.shape[0] > 100 * data.shape[1]:
            warn(f"TopVariable has only {data.shape[1]:,} features, for {data.shape[0]:,} samples. Check transpose=.")
        allowed, batches = ~self._excluded(data), self._batches(data)
        if self.flavor == "variance":
            moments = data.moments(batches)
            scores = sum(batch.m2 for batch in moments)[None] / max(1, data.shape[0] - len(moments))  # type: ignore[index]
        elif self.flavor == "seurat":
            moments = self._unlogged(data).moments(batches)
            scores = np.stack([_dispersions(batch, expressed_only=batches is not None) for batch in moments])
        else:
            scores = _standardised_variances(data.raw().counts(self), batches)
        order, score = self._ranking(np.where(allowed, scores, np.nan))
        keep = np.zeros(len(score), bool)
        keep[order[~np.isnan(score[order])][: self.n]] = True
        return Fitted(features={"score": score}, keep_features=keep)

    def _ranking(self, scores: Array) -> tuple[Array, Array]:
        """The features from best to worst, and one score for each, from a score for each batch."""
        # Features that are alike must tie, however their sums were rounded, for the data's order to decide.
        fraction, exponent = np.frexp(scores)
        scores = np.ldexp(fraction.round(10), exponent)
        ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)  # NaN sorts last.
        chosen = (ranks < self.n) & ~np.isnan(scores)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # A feature may have no score in any batch.
            score = np.nanmean(scores, axis=0)
            if self.flavor == "seurat_v3":
                return np.lexsort((-chosen.sum(axis=0), np.nanmedian(np.where(chosen, ranks, np.nan), axis=0))), score
        return np.lexsort((-score, -chosen.sum(axis=0))), score

    def _excluded(self, data: Data) -> Array:
        exclude, coords = self.exclude, data.source.labels.coords
        if exclude is None:
            return np.zeros(data.shape[1], bool)
        if isinstance(exclude, str) and not (exclude in coords and coords[exclude].dtype == bool):
            return matching(data.features, exclude, self)
        if not isinstance(names := Select(exclude).parameters()["features"], list):
            return chosen(data, exclude, self)[data.alive]
        # A list of unwanted genes may well have some that this data lacks.
        if names and not (found := data.features.astype(str).isin(names)).any():
            raise BigPCAError(f"TopVariable excludes {listing(names)}, and the data has none of them. Check the names.")
        return found if names else np.zeros(data.shape[1], bool)

    def _batches(self, data: Data) -> Array | None:
        if self.batch is None:
            return None
        codes, names = pd.factorize(data.annotation(self.batch, self), sort=True)
        if (single := np.bincount(codes) < 2).any():
            raise BigPCAError(
                f"TopVariable cannot rank within {listing(names[single])} of {self.batch!r}: a batch needs two "
                "observations or more. Merge such batches, or leave them out."
            )
        return codes.astype(np.int64)

    def _unlogged(self, data: Data) -> Data:
        """Leaving the logarithm out is quicker than undoing it."""
        last = next((entry.step for entry in reversed(data.applied) if entry.step.changes_values), None)
        if not isinstance(last, Log | Log1p):
            return data.counts(self).after(_Expm1(), Fitted())
        return data.before_last_change().counts(last)


class _Expm1(Step):
    keeps_zeros = columnwise = True

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Block:
        return block.map(_expm1)


def _expm1(values: Array) -> Array:
    if (largest := values.max(initial=0)) > _LARGEST_LOG:
        raise BigPCAError(
            f"TopVariable's flavor seurat is for logarithms, and met the value {largest:.4g}. "
            "Put Log1p before it, or use the flavor seurat_v3 on counts."
        )
    return np.expm1(values)


def _dispersions(moments: Moments, expressed_only: bool) -> Array:
    """The log of variance over mean, as a z-score among the features in the same bin of the mean."""
    used = moments.mean > 0 if expressed_only else np.ones(len(moments.mean), bool)
    scores = np.zeros(len(used))
    if used.any():
        mean, variance = moments.mean[used], moments.m2[used] / max(1, moments.n - 1)
        dispersion = pd.Series(np.log(np.where(variance > 0, variance, np.nan) / np.where(mean > 0, mean, 1)))
        bins = dispersion.groupby(pd.cut(np.log1p(mean), _BINS, labels=False))
        middle, spread = bins.transform("mean"), bins.transform("std")
        # A feature that is alone in its bin scores 1.
        scores[used] = ((dispersion - middle) / spread).where(spread.notna(), dispersion / middle)
    return scores


def _standardised_variances(data: Data, batches: Array | None) -> Array:
    """For each batch, the variance of counts that are standardised by the trend, and clipped above."""
    moments = data.moments(batches)
    n, mean = np.array([[part.n] for part in moments]), np.stack([part.mean for part in moments])
    expected = np.stack([_trend(part) for part in moments])
    clipped = partial(_clipped_sums, mean + np.sqrt(expected * n))
    numbers = {"batch": np.zeros(data.shape[0], np.int8) if batches is None else batches}
    sums, squares = data.sum(clipped, sparse=True, annotations=numbers, nbytes=2 * mean.nbytes)
    return (n * mean**2 + squares - 2 * sums * mean) / ((n - 1) * expected)


def _trend(moments: Moments) -> Array:
    varies, expected = moments.m2 > 0, np.ones(len(moments.m2))
    # The trend depends on which means are exactly equal, as those of equal totals are but for rounding.
    totals = moments.mean[varies] * moments.n
    totals = np.where(np.isclose(totals, totals.round(), rtol=1e-10, atol=0), totals.round(), totals)
    means, variances = np.log10(totals / moments.n), np.log10(moments.m2[varies] / max(1, moments.n - 1))
    try:
        if len(np.unique(means)) < _FEWEST_FOR_TREND:
            raise ValueError(f"they have fewer than {_FEWEST_FOR_TREND} different means")
        model = _loess()(means, variances, span=_SPAN, degree=2)
        model.fit()
    except ValueError as error:
        raise BigPCAError(
            f"TopVariable's flavor seurat_v3 cannot fit a trend to the variances of {moments.n:,} observations: "
            f"{error}. Drop rare features first with FilterGenes, merge small batches, or use another flavor."
        ) from error
    expected[varies] = 10**model.outputs.fitted_values
    return expected


def _loess() -> Any:
    return require("skmisc.loess", "single-cell", "The flavor seurat_v3").loess


def _clipped_sums(bounds: Array, block: Block) -> Array:
    sums, batches = np.zeros((2, *bounds.shape)), block.annotations["batch"]
    for batch in (found := np.unique(batches)):
        rows = block if len(found) == 1 else Block(block.values[np.flatnonzero(batches == batch)])
        clipped = rows.map(np.minimum, bounds[batch])
        sums[:, batch] = clipped.column_sums(), clipped.map(np.square).column_sums()
    return sums
