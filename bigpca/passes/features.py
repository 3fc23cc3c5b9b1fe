"""What the moments say of each feature: whether it is usable, and how it is centred and scaled."""

from typing import NamedTuple, Self

import numpy as np

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted
from bigpca.matrix import Labels, Matrix
from bigpca.options import Options
from bigpca.solvers.base import EPSILON
from bigpca.summaries import Moments

_TINY = 1e-290  # Sums of squares below this have lost digits to underflow.


class Scaling(NamedTuple):
    center: bool
    scale: bool
    ddof: float

    @classmethod
    def of(cls, options: Options) -> Self:
        return cls(options.center, options.scale and options.clip is None, options.ddof)  # Clipping scales by itself.

    def squares(self, moments: Moments) -> Array:
        """Each feature's sum of squares, before scaling."""
        return moments.m2 if self.center else moments.m2 + moments.n * moments.mean**2

    def weights(self, moments: Moments) -> Array:
        """What each feature is multiplied by: zero for one that has nothing to contribute."""
        if not self.scale:
            return (self.squares(moments) > 0).astype(np.float64)
        deviation = np.sqrt(moments.m2 / (moments.n - self.ddof))
        return np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 0)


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
    scale = np.where(weights > 0, np.sqrt(variance), 1.0) if scaling.scale else 1.0
    center, scale, variance = (np.where(masked, np.nan, values) for values in (center, scale, variance))
    return Features(center, scale, variance, weights, noise, total)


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
        f"{labels.feature_name(feature)}. Fill them in, or leave out their rows or columns with observations= "
        "or features=."
    )
