"""The observations on two components."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from bigpca import analysis
from bigpca.analysis import facts
from bigpca.analysis.covariates import lies_along_a_scale, observation_labels, one_column
from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.matrix.subset import subset_mask
from bigpca.plot.canvas import GREY, RED, ZERO_LINE, axes, axis_titles, literal, plane
from bigpca.plot.features import draw_arrows, longest
from bigpca.plot.naming import name_points
from bigpca.plot.points import MOST_SHAPES, Encoding, draw_points

_NAMED_BY_DEFAULT, _MOST_NAMES = 25, 200
_MOST_AVOIDED = 300
_TO_SCALE = 3  # Where one spread is so many times the other, equal units would leave a sliver.


def scores(
    result: xr.Dataset,
    components: Any = None,
    color: Any = None,
    shape: Any = None,
    *,
    ellipse: float | None = 0.95,
    names: Any = None,
    projected: xr.DataArray | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scores on two components, or on one along the observations. Past 20,000, their density.

    Parameters
    ----------
    result : xarray.Dataset
    components : pair of int, or int, optional
        By default the result's first two, or its only one.
    color, shape : optional
        The name of an annotation, or a value for each observation. A density shows no shapes.
    ellipse : float or None
        Outline where this share of normally distributed observations would lie, if the PCA is centred.
    names : bool, int, array-like or str, optional
        Name all the observations, none, so many of the furthest out, or those in a list or a mask; or write this
        annotation instead. By default, up to 25 are all named.
    projected : xarray.DataArray, optional
        Scores from :func:`bigpca.project`, to be drawn as rings on two components.
    ax : matplotlib.axes.Axes, optional
    """
    result = facts.checked(result, "scores")
    components = result.component.values[:2] if components is None else components
    if np.size(components) == 1:
        return _series(facts.selected(result, components), color, shape, names or False, ax)
    pair, ax, points = _scatter(result, components, color, shape, ax)
    if projected is not None:
        if not (
            isinstance(projected, xr.DataArray) and pair.component.isin(projected.coords.get("component", [])).all()
        ):
            raise BigPCAError("projected= has no scores on those components. Give what bigpca.project returned.")
        new = projected.sel(component=pair.component).transpose("component", ...).values.reshape(2, -1)
        ax.scatter(new[0], new[1], s=45, facecolors="none", edgecolors="black", linewidths=0.9, zorder=4)
    if ellipse and facts.option(result, "center"):
        ax.add_patch(_ellipse(pair, 0.95 if ellipse is True else ellipse))
        ax.autoscale_view()
    rows, written = _named(pair, points, names)
    name_points(ax, points[rows], written, avoid=points[:_MOST_AVOIDED])
    return ax


def biplot(
    result: xr.Dataset,
    components: Any = None,
    color: Any = None,
    shape: Any = None,
    *,
    n_features: int = 10,
    names: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The plot of :func:`scores`, with arrows for the ``n_features`` longest loadings, on the top axis's scale."""
    pair, ax, points = _scatter(facts.checked(result, "scores"), components, color, shape, ax)
    tips, features = longest(pair, analysis.loadings(pair), n_features)
    ax.set_aspect("equal", "datalim")  # Or the arrows' angles would mislead.
    reach = np.quantile(np.abs(points[:: 1 + len(points) // 10**5]), 0.99, axis=0)
    reach = np.maximum(reach, reach.max() / 2)
    stretch = 0.9 / max((np.abs(tips) / np.where(reach, reach, np.inf)).max(), np.finfo(float).tiny)
    ink = RED if color is None else "#1c1c1c"  # Red would pass for a level.
    shafts = draw_arrows(ax, tips * stretch, ink)
    ax.update_datalim(1.3 * stretch * tips)
    ax.autoscale_view()
    top = ax.secondary_xaxis("top", functions=(lambda x: x / stretch, lambda x: x * stretch))  # type: ignore[operator]
    top.set_xlabel("Loading", color=ink)
    top.tick_params(colors=ink)
    rows, observations = _named(pair, points, names)
    colors = [ink] * len(tips) + [GREY] * len(rows)
    avoid = np.vstack([shafts, points[:_MOST_AVOIDED]])
    name_points(ax, np.vstack([tips * stretch, points[rows]]), [*features, *observations], colors, avoid)
    return ax


def _encodings(result: xr.Dataset, color: Any, shape: Any) -> tuple[Encoding | None, Encoding | None]:
    return (
        None if color is None else Encoding.of(result, color, "color="),
        None if shape is None else Encoding.of(result, shape, "shape=", MOST_SHAPES),
    )


def _scatter(result: xr.Dataset, components: Any, color: Any, shape: Any, ax: Axes | None) -> tuple[Any, Axes, Array]:
    encodings = _encodings(result, color, shape)
    pair, ax = plane(result, components, ax, (6.4 if color is None and shape is None else 7.4, 5.2))
    points = pair.scores.transpose(..., "component").values
    draw_points(ax, points[:, 0], points[:, 1], *encodings)
    variances = pair.explained_variance.values
    if variances.max() < _TO_SCALE**2 * variances.min():
        ax.set_aspect("equal", "datalim")
    return pair, ax, points


def _series(single: xr.Dataset, color: Any, shape: Any, names: Any, ax: Axes | None) -> Axes:
    dim, encodings = facts.observation_dim(single), _encodings(single, color, shape)
    ax, y = axes(ax, (7.4, 3.2)), single.scores.values.ravel()
    ordered = lies_along_a_scale(single)
    along = Encoding.of(single, dim, "scores") if ordered else Encoding("Observation number", np.arange(len(y)), None)
    ax.axhline(0, **ZERO_LINE)
    if ordered and len(y) <= 5000 and single.indexes[dim].is_monotonic_increasing:
        ax.plot(along.values, y, color=GREY, linewidth=0.8, zorder=1)
    known = ~np.isnan(along.values)
    draw_points(ax, along.values[known], y[known], *(a and a._replace(values=a.values[known]) for a in encodings))
    if along.is_date:
        ax.xaxis_date()
    ax.set(xlabel=literal(along.name), ylabel=axis_titles(single)[0])
    rows, written = _named(single, y[:, None], names)
    name_points(ax, np.column_stack([along.values[rows], y[rows]]), written)
    return ax


def _ellipse(pair: xr.Dataset, share: float) -> Ellipse:
    """``y1² / λ1 + y2² / λ2`` equals the quantile of chi-square; after promax, it is tilted."""
    facts.require_share("ellipse", share, 0.95)
    variances, angle = pair.explained_variance.values, 0.0
    if "component_correlation" in pair:
        correlation = pair.component_correlation.sel(other_component=pair.component.values).values
        variances, turn = np.linalg.eigh(correlation * np.outer(variances, variances) ** 0.5)
        angle = np.degrees(np.arctan2(turn[1, 0], turn[0, 0]))
    width, height = 2 * np.sqrt(-2 * np.log1p(-share) * variances)
    return Ellipse((0, 0), width, height, angle=angle, fill=False, color=GREY, linewidth=0.8, linestyle="--", zorder=3)


def _named(pair: xr.Dataset, points: Array, names: Any) -> tuple[Array, list[Any]]:
    """The rows to name, furthest out first, and their names."""
    dim, n = facts.observation_dim(pair), len(points)
    if names is None:
        names = n <= _NAMED_BY_DEFAULT and dim in pair.indexes and not isinstance(pair.indexes[dim], pd.RangeIndex)
    if isinstance(names, list | tuple) or np.ndim(names) == 1:
        names = list(names) if isinstance(names, tuple) else names
        # A selection such as the flagged observations may well be empty.
        empty = not len(names) or (pd.api.types.is_bool_dtype(names) and not names.any())
        mask: Any = [] if empty else subset_mask(names, "names", {dim: n}, observation_labels(pair).coords)
        rows = np.flatnonzero(mask)[:_MOST_NAMES]
        return rows, list(pair[dim].to_index()[rows])
    if not isinstance(names, str | int | np.integer) or (not isinstance(names, str) and names < 0):
        raise BigPCAError(
            f"names={names!r} is not valid. Give True, False, a count, a list, or the name of an annotation."
        )
    if not (count := min(n, _MOST_NAMES, n if names is True or isinstance(names, str) else int(names))):
        return np.arange(0), []
    distances = points**2 @ np.where(facts.is_null(pair), 0, 1 / np.maximum(pair.explained_variance.values, 1e-300))
    rows = np.argpartition(-distances, count - 1)[:count]
    rows = rows[np.argsort(-distances[rows], kind="stable")]
    written = one_column(pair, names, "names=")[1].iloc if isinstance(names, str) else pair[dim].to_index()
    return rows, list(written[rows])
