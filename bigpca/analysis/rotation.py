"""Turn components within their span, so that each has a few large loadings."""

import json

import numpy as np
import xarray as xr

from bigpca.analysis import facts
from bigpca.blocks import Array
from bigpca.blocks.varimax import sweep
from bigpca.errors import BigPCAError
from bigpca.options import is_number
from bigpca.result.grids import with_maps
from bigpca.result.labelling import FORMAT_ROTATED, STRUCTURE, WEIGHTS
from bigpca.solvers.vectors import signs

_SETTLED, _MOST_SWEEPS = 1e-9, 2000  # Radians.


def rotate(
    result: xr.Dataset,
    method: str = "varimax",
    n_components: int | None = None,
    *,
    normalize: bool = True,
    power: float = 4,
) -> xr.Dataset:
    """Rotate the loadings, as R's ``varimax`` and ``promax`` do, and order them by their variance.

    Parameters
    ----------
    result : xarray.Dataset
    method : {"varimax", "promax"}
        Varimax keeps the scores uncorrelated; promax does not.
    n_components : int, optional
        How many to rotate and keep; by default all that have any variance.
    normalize : bool
        Give every feature the same say in varimax (Kaiser's normalisation).
    power : float
        For promax.

    Returns
    -------
    xarray.Dataset
        A result for ``project``, ``reconstruct``, ``save`` and the plots. Its ``components`` are the rotated loadings
        at unit length, and its variances their sums of squares. It also has the ``score_weights`` that give the scores,
        the ``rotation`` of the loadings, the ``component_correlation``, and the ``structure``: each feature's
        covariance with the standardised scores.

    Examples
    --------
    >>> import bigpca
    >>> rotated = rotate(bigpca.from_covariance([[1, 0.6], [0.6, 1]]))
    >>> np.sort(bigpca.analysis.loadings(rotated).values.round(3), axis=None)
    array([0.316, 0.316, 0.949, 0.949])
    """
    result = facts.checked(result)
    facts.require_choice("method", method, ("varimax", "promax"))
    facts.require_unrotated(result, "rotate")
    facts.require_all_features(result, "rotate")
    if not (is_number(power) and power > 1):
        raise BigPCAError(f"power={power!r} is not valid. Give a number above 1, such as 4.")
    kept = facts.leading(result, n_components)
    vectors, roots = facts.vectors(kept), kept.explained_variance.values**0.5
    loadings = vectors * (roots / roots[0])
    turn = _varimax(loadings, normalize)
    turn = turn @ _promax(loadings @ turn, power) if method == "promax" else turn
    lengths = np.linalg.norm(roots[:, None] * turn, axis=0)
    turn = turn[:, order := np.argsort(-lengths, kind="stable")]
    turn *= signs(loadings @ turn)
    settings = {"method": method, "normalize": bool(normalize), "power": float(power)}
    return _rotated(kept, turn, lengths[order]).assign_attrs(
        rotation=json.dumps(settings), format_version=FORMAT_ROTATED
    )


def _varimax(loadings: Array, normalize: bool) -> Array:
    lengths = np.linalg.norm(loadings, axis=1)
    loadings = loadings[lengths > 0] / (lengths[lengths > 0, None] if normalize else 1)
    rows, turns = np.array(loadings.T, order="C"), np.eye(loadings.shape[1])
    for _ in range(_MOST_SWEEPS):
        if sweep(rows, turns) < _SETTLED:
            return turns.T
    raise BigPCAError(
        f"Varimax did not settle in {_MOST_SWEEPS:,} sweeps, as happens among components of noise. "
        "Rotate fewer, with n_components=."
    )


def _promax(loadings: Array, power: float) -> Array:
    target = loadings * np.abs(loadings) ** (power - 1)
    turn = np.linalg.lstsq(loadings, target / np.abs(target).max(axis=0))[0]
    if np.linalg.cond(turn / np.linalg.norm(turn, axis=0)) > 1e8:
        raise BigPCAError("Promax makes some components the same. Rotate fewer, lower power=, or fit with scale=True.")
    return turn * np.linalg.norm(np.linalg.inv(turn), axis=1)


def _rotated(kept: xr.Dataset, turn: Array, lengths: Array) -> xr.Dataset:
    vectors, roots, numbers = facts.vectors(kept), kept.explained_variance.values**0.5, np.arange(len(turn)) + 1
    back, masked = np.linalg.inv(turn).T, np.isnan(kept.center.values)
    to_scores = back / roots[:, None] * lengths

    def maps(mixture: Array) -> tuple:
        values = (vectors @ mixture).T.reshape(-1, *masked.shape)
        return ("component", *kept.center.dims), np.where(masked, np.nan, values)

    variables = {
        "components": maps(roots[:, None] * turn / lengths),
        WEIGHTS: maps(to_scores),
        STRUCTURE: maps(roots[:, None] * back),
        "explained_variance": ("component", lengths**2),
        "explained_variance_ratio": ("component", roots**2 @ (turn * back) / float(kept.total_variance)),
        "relative_error": ("component", np.full(len(turn), float(kept.relative_error.max()))),
        "rotation": (("unrotated_component", "component"), turn),
        "component_correlation": (("other_component", "component"), back.T @ back),
    }
    if "singular_values" in kept:
        variables["singular_values"] = "component", lengths * (kept.singular_values.values[0] / roots[0])
    if "scores" in kept:
        scores = kept.scores.variable.transpose(..., "component")
        variables["scores"] = scores.dims, scores.data @ to_scores.astype(scores.dtype)
    names = {"component": numbers, "unrotated_component": kept.component.values, "other_component": numbers}
    return with_maps(facts.with_variables(kept, variables).assign_coords(names))
