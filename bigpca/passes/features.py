"""What the moments say of each feature: whether it is usable, and how it is centred and scaled."""

from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.kernels import UNWEIGHTED
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Labels, Matrix, Where
from bigpca.matrix.weights import feature_weights, observation_weights
from bigpca.options import BINOMIAL, Options
from bigpca.solvers.base import EPSILON
from bigpca.summaries import Moments

_TINY = 1e-290  # Sums of squares below this have lost digits to underflow.


class Scaling(NamedTuple):
    """How the data is centred, scaled and weighted."""

    center: bool
    scale: bool | str
    ddof: float
    rows: Array = UNWEIGHTED  # The observations' weights, with a mean of one.
    roots: Array = UNWEIGHTED  # Of the features' weights.

    @classmethod
    def of(cls, options: Options, labels: Labels) -> Self:
        rows = UNWEIGHTED if options.weights is None else observation_weights(labels.coords)
        roots = UNWEIGHTED if options.feature_weights is None else np.sqrt(feature_weights(labels))
        scale = options.clip is None and options.scale  # Clipping scales by itself.
        return cls(options.center, scale, options.ddof, rows, roots)

    @property
    def multiplies(self) -> bool:
        return bool(self.scale or len(self.roots))

    def of_rows(self, where: Where) -> Array:
        return self.rows[where] if len(self.rows) else self.rows

    def for_features(self, where: Where) -> Self:
        return self._replace(roots=self.roots[where]) if len(self.roots) else self

    def squares(self, moments: Moments) -> Array:
        """Each feature's sum of squares, before scaling."""
        return moments.m2 if self.center else moments.m2 + moments.n * moments.mean**2

    def deviations(self, moments: Moments) -> Array:
        """What scaling divides each feature by: zero for one that has nothing to contribute."""
        if self.scale == BINOMIAL:
            return np.sqrt(np.maximum(moments.mean * (1 - moments.mean / 2), 0)) * (moments.m2 > 0)
        return np.sqrt(moments.m2 / (moments.n - self.ddof)) if self.scale else 1.0 * (self.squares(moments) > 0)

    def weights(self, moments: Moments) -> Array:
        """What each feature is multiplied by."""
        deviations = self.deviations(moments)
        roots = self.roots if len(self.roots) else 1
        return np.divide(roots, deviations, out=np.zeros_like(deviations), where=deviations > 0)


class Features(NamedTuple):
    """Arrays with an entry for each feature. Those that describe the data are NaN where it is masked."""

    center: Array
    scale: Array
    variance: Array
    weights: Array
    noise: Array  # The scaled sum of squares that rounding alone could make.
    total: float  # The scaled sum of squares of all features.

    @property
    def masked(self) -> Array:
        return np.isnan(self.center)

    @property
    def live(self) -> Array:
        return self.weights > 0


def describe(moments: Moments, scaling: Scaling, matrix: Matrix) -> Features:
    """Refuse data that has no PCA, and work out the rest."""
    masked = check_gaps(moments, matrix.labels)
    with np.errstate(over="ignore", invalid="ignore"):
        weights, variance = scaling.weights(moments), moments.m2 / (moments.n - scaling.ddof)
        squares = scaling.squares(moments) * weights * weights
        total = float(squares.sum())
    if not np.isfinite(total):
        raise BigPCAError("The data is so large that its squares overflow float64. Divide it by a constant.")
    if scaling.scale == BINOMIAL:
        _check_genotypes(moments, matrix.labels)
    varies = (moments.m2 > 0) | (moments.offset != 0)
    if (scaling.scale and (moments.m2[varies] < _TINY).any()) or (total < _TINY and varies.any()):
        raise BigPCAError("The data is so small that its squares underflow float64. Multiply it by a constant.")
    if total == 0:
        raise BigPCAError(
            f"The data has no variance: each of its {counted(int((~masked).sum()), 'feature')} is constant over "
            f"{counted(moments.n, 'observation')}. Check that it is the right array, and the right way round."
        )
    dtype = matrix.store.dtype
    stored = max(float(np.finfo(dtype).eps), EPSILON) if dtype.kind == "f" else EPSILON
    noise = moments.n * (stored * moments.mean * weights) ** 2 + (stored**2 + (100 * EPSILON) ** 2) * squares
    noise *= max(matrix.shape) / moments.n  # A singular value of noise grows with the longer side.
    center = moments.mean if scaling.center else 0.0
    scale = np.where((deviations := scaling.deviations(moments)) > 0, deviations, 1.0)
    with np.errstate(divide="ignore"):  # A feature without weight is divided by infinity.
        scale = scale / scaling.roots if len(scaling.roots) else scale
    center, scale, variance = (np.where(masked, np.nan, values) for values in (center, scale, variance))
    return Features(center, scale, variance, weights, noise, total)


def _check_genotypes(moments: Moments, labels: Labels) -> None:
    """No values between 0 and 2 spread further than those that are all 0 or 2."""
    if len(wrong := np.flatnonzero(moments.m2 / moments.n > moments.mean * (2 - moments.mean) + 1e-5)):
        raise BigPCAError(
            f"scale={BINOMIAL!r} is for allele counts from 0 to 2, and {labels.feature_name(int(wrong[0]))} has other "
            "values. Give missing calls as NaN, not as a code such as -9, or use scale=True."
        )


def check_gaps(moments: Moments, labels: Labels, masked: Array | None = None) -> Array:
    """Refuse NaN and infinity outside the masked features: by default, those that are NaN throughout."""
    gaps = moments.gaps
    masked = gaps.nans == moments.n if masked is None else masked
    if masked.all():
        raise BigPCAError(
            "Every value in the data is missing (NaN). Check that it is the right array, "
            "and that any fill value or valid_range in its file is right."
        )
    nans, infinities = int(gaps.nans[~masked].sum()), int(gaps.infinities[~masked].sum())
    if not nans and not infinities:
        return masked
    affected = np.flatnonzero(~masked & (gaps.nans + gaps.infinities > 0))
    feature = int(affected[np.argmin(gaps.first[affected])])
    kinds = {"missing (NaN) value": nans, "infinite value": infinities}
    row = labels.observation_name(int(gaps.first[feature]))
    raise BigPCAError(
        f"The data has {' and '.join(counted(number, kind) for kind, number in kinds.items() if number)}, in "
        f"{counted(len(affected), 'feature')}. The first is at observation {row}, feature "
        f"{labels.feature_name(feature)}. "
        + ('Set missing="drop", "drop_features", "mean" or "impute", or leave' if nans else "Correct them, or leave")
        + " out their rows or columns with observations= or features=."
    )
