"""Gaps in new data are treated as the fit's were, unless the caller says otherwise."""

import xarray as xr

from bigpca.blocks import Array
from bigpca.blocks.kernels import UNWEIGHTED
from bigpca.errors import BigPCAError
from bigpca.matrix import Matrix
from bigpca.passes import Session
from bigpca.passes.census import take_census
from bigpca.passes.filling import Model, completed, with_means
from bigpca.passes.missing import complete_rows
from bigpca.projection.replaying import Fit
from bigpca.result.labelling import WEIGHTS, recorded_options
from bigpca.result.steps import Replay


def without_gaps(
    session: Session, matrix: Matrix, present: Array, needed: Array, result: xr.Dataset, replay: Replay
) -> Matrix:
    """``present`` places the matrix's features among the input features, of which ``needed`` bear on the scores."""
    missing, unknown = session.options.missing, session.options.unstored == "missing" and bool(matrix.sparsity)
    if missing in ("raise", "drop_features") or not (matrix.store.dtype.kind == "f" or unknown):
        return matrix
    if missing == "drop":
        used = matrix.narrowed(features=needed[present])
        census = take_census(session, used, UNWEIGHTED, of_rows=True)
        return matrix.narrowed(complete_rows(used, census.row_gaps > 0, census, fitting=False))
    model = _model(result, replay, missing).take(present)
    return with_means(matrix, model.center) if missing == "mean" else completed(session.by_rows(matrix), model, unknown)


def _model(result: xr.Dataset, replay: Replay, missing: str) -> Model:
    stored = None if replay.fill is None else Model.of_record(replay.fill)
    if stored is not None and (missing == "mean" or stored.loadings.size):
        return stored
    if (
        replay.applied
        or WEIGHTS in result
        or len(replay.positions) < replay.inputs.size
        or not recorded_options(result)["center"]
    ):
        raise BigPCAError(
            f"The result has no model of the raw data to fill gaps from. Fit with missing={missing!r}, "
            'or set missing="drop".'
        )
    fit, variances = Fit.of(result, "components"), result.explained_variance.values
    others = max(1, int((fit.variance > 0).sum()) - len(variances))
    noise = (float(result.total_variance) - variances.sum()) / others
    return Model.of_spectrum(fit.center, fit.scale, fit.components, variances, noise)
