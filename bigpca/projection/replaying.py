"""Take new data through a result's fitted steps, and make up for the features that it lacks."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix import Labels, Matrix
from bigpca.passes import Session
from bigpca.result.steps import Replay
from bigpca.steps import Data
from bigpca.steps.chain import Applied, check_annotations, derive, needs
from bigpca.steps.clipping import Clip, offset

ABSENT = ("raise", "mean", "zero", "lstsq")
_LEAST_SEEN = 1e-6  # Of a unit combination of components, in the features that are present.


class Fit(NamedTuple):
    """A result's arrays, with a row for each feature."""

    components: Array
    center: Array
    scale: Array
    variance: Array
    positions: Array  # Of each feature in the result, flattened.

    @classmethod
    def of(cls, result: xr.Dataset, vectors: str) -> "Fit":
        dims = result.center.dims
        components = result[vectors].transpose(*dims, "component").values.reshape(-1, result.sizes["component"])
        center, scale = (result[name].transpose(*dims).values.ravel() for name in ("center", "scale"))
        known = "feature_variance" in result
        variance = result.feature_variance.transpose(*dims).values.ravel() if known else scale**2
        return cls(components, center, scale, variance, np.arange(len(center)))

    def take(self, rows: Array) -> "Fit":
        return Fit(*(array[rows] for array in self))

    def least_squares(self) -> "Fit":
        """With the vectors that give the scores which best rebuild these features alone."""
        vectors = np.nan_to_num(self.components)
        left, seen, right = np.linalg.svd(vectors, full_matrices=False)
        if len(seen) < vectors.shape[1] or seen[-1] < _LEAST_SEEN:
            raise BigPCAError(
                f"The {counted(len(vectors), 'feature')} in the data cannot tell the {vectors.shape[1]} components "
                'apart. Project on fewer, as in result.sel(component=[1, 2]), or set absent="mean".'
            )
        return self._replace(components=left / seen @ right)


def needed_features(replay: Replay, center: Array) -> Array:
    """The input features that have a bearing on the scores."""
    return needs(replay.applied, _wanted(replay, center))[0]


def replayed(
    session: Session, matrix: Matrix, present: Array, replay: Replay, fit: Fit, absent: str
) -> tuple[Matrix, Fit]:
    """The matrix after the steps, and the rows of the fit for its features. ``present`` places them in the input."""
    rows = np.full(replay.inputs.size, -1)
    rows[replay.positions] = np.arange(len(replay.positions))
    if not replay.applied and absent != "zero":
        return matrix, fit.take(rows[present])
    measuring = [number for number, entry in enumerate(replay.applied) if entry.step.measures]
    source = session.by_rows(matrix, 1 + len(measuring))
    for number in measuring:
        source = _measured(session, source, present, replay.applied[: number + 1])
    for entry in replay.applied:
        check_annotations(entry.step, source.labels)
    if absent in ("mean", "lstsq") and (
        across := [e.step.name for e in replay.applied if e.step.changes_values and not e.step.columnwise]
    ):
        warn(
            f"{listing(across)} saw only the features that the data has. If those that it lacks held a large share of "
            "the counts, that shifts the scores: fit again on the shared features, with features=."
        )
    wanted = _wanted(replay, fit.center)
    if absent != "zero" and not wanted[present].any():
        raise BigPCAError("The data has none of the features that the components use. Check their names.")
    store, columns = derive(source, present, replay.applied, wanted, absent == "zero", session.doubts)
    fit = fit.take(rows[columns])
    if replay.applied and isinstance((last := replay.applied[-1]).step, Clip):
        zero, unit = offset(last.features)[columns], last.features["scale"][columns]
        fit = fit._replace(center=(fit.center - zero) / unit, scale=fit.scale / unit, variance=fit.variance / unit**2)
    dim = source.labels.observation_dim
    coords = source.labels.coords.drop_dims(source.labels.feature_sizes, errors="ignore")
    return Matrix.of_rows(store, Labels(dim, {f"{dim}_feature": len(columns)}, coords), source), fit


def _wanted(replay: Replay, center: Array) -> Array:
    wanted = np.zeros(replay.inputs.size, bool)
    wanted[replay.positions[~np.isnan(center)]] = True
    return wanted


def _measured(session: Session, source: Matrix, present: Array, applied: Sequence[Applied]) -> Matrix:
    """With the coordinates that the last of these steps adds, under the names by which later steps met them."""
    *before, (step, values, features, seen, _, renamed) = applied
    columns = np.sort(present[seen[present]])
    if not len(columns):
        return source
    data = Data(
        source, present, np.isin(np.arange(len(seen)), columns), partial(session.fold_rows, step.name), tuple(before)
    )
    found = step.measure(data, {**values, **{name: array[..., columns] for name, array in features.items()}})
    return replace(source, labels=source.labels.annotated({renamed.get(n, n): v for n, v in found.items()}))
