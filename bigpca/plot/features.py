"""The features on the components."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from bigpca import analysis
from bigpca.analysis import facts
from bigpca.blocks import Array
from bigpca.errors import BigPCAError, listing
from bigpca.matrix import POSITIONS
from bigpca.matrix.weights import VARIABLE
from bigpca.plot.canvas import BLUE, FAINT, GREY, RED, ZERO_LINE, axes, axis_titles, colorbar, literal, plane
from bigpca.plot.naming import name_points
from bigpca.result.grids import on_grids

_MOST_DOTS = 20_000


def loadings(
    result: xr.Dataset,
    component: int | None = None,
    n_features: int = 20,
    *,
    variable: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One component's loadings: bars for the ``n_features`` largest, a field's map, or a curve along a measurement.

    The component is by default the result's first. Of several variables fitted together, ``variable`` shows one.
    """
    result = facts.checked(result)
    component = result.component.values[0] if component is None else component
    facts.require_count("component", component)
    single = facts.selected(result if variable is None else _of_variable(result, variable), component)
    values, title = analysis.loadings(single).isel(component=0), f"Loading on {axis_titles(single)[0]}"
    if variable is not None:
        values = on_grids(values)[variable] if facts.grids(single) else values
        title = f"Loading of {literal(variable)} on {axis_titles(single)[0]}"
    values = values.squeeze() if values.size > 1 else values
    if values.ndim > 2:
        dim = values.dims[0]
        example = f"feature=result.feature_{dim} == ..." if facts.grids(single) else f"{dim}=0"
        remedy = f"Select from the result first, as in result.isel({example})."
        if VARIABLE in values.dims:
            remedy = f"Give variable=, one of {listing(variable_names(single))}."
        raise BigPCAError(f"A map has two dimensions, and the features have {listing(values.dims)}. {remedy}")
    if values.ndim == 2:
        return _map(values, title, ax)
    along = values[values.dims[0]]
    if values.size > n_features and _is_measured(along):
        ax, values = axes(ax, (7.4, 3.2)), values.sortby(along)
        ax.axhline(0, **ZERO_LINE)
        ax.plot(values[along.name], values, color=BLUE, linewidth=1.2)
        ax.set(xlabel=_title(along), ylabel=title)
        return ax
    lengths, names = longest(single, analysis.loadings(single), n_features)
    order, ax = np.argsort(lengths[:, 0]), axes(ax, (5.6, 1 + 0.22 * max(6, len(names))))
    ax.barh(range(len(order)), lengths[order, 0], 0.7, color=np.where(lengths[order, 0] > 0, RED, BLUE))
    ax.set_yticks(range(len(order)), list(map(literal, names[order])), fontsize="small")
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.spines["left"].set_visible(False)
    ax.tick_params(axis="y", length=0)
    ax.set(xlabel=title, ylim=(-0.7, len(order) - 0.3))
    return ax


def correlation_circle(
    result: xr.Dataset,
    components: Any = None,
    n_features: int = 12,
    *,
    supplementary: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The features' correlations with two components: arrows for the ``n_features`` strongest, and dots for the rest.

    ``supplementary`` adds arrows for numeric covariates, given as to :func:`bigpca.analysis.associations`.
    """
    pair, ax = plane(facts.checked(result), components, ax, (5.6, 5.4))
    correlations = analysis.correlations(pair)
    tips, names = longest(pair, correlations, n_features)
    if len(dots := _rows(pair, correlations)) > len(tips):
        dots = dots[:: 1 + len(dots) // _MOST_DOTS]
        size = np.clip(300 / len(dots) ** 0.5, 2, 14)
        ax.scatter(dots[:, 0], dots[:, 1], s=size, color=FAINT, linewidths=0, rasterized=len(dots) > 2000)
    shafts, colors = draw_arrows(ax, tips, RED), [RED] * len(tips)
    if supplementary is not None:
        others = analysis.associations(pair, supplementary).correlation.dropna("covariate")
        if not others.size:
            raise BigPCAError("supplementary= has no numbers that vary. For levels, see analysis.supplementary.")
        shafts = np.vstack([shafts, draw_arrows(ax, others.values, BLUE)])
        tips, colors = np.vstack([tips, others]), colors + [BLUE] * len(others)
        names = np.concatenate([names.astype(object), others.covariate.values])
    ax.add_patch(Circle((0, 0), 1, fill=False, color=GREY, linewidth=0.8))
    ax.set(
        xlim=(-1.25, 1.25),
        ylim=(-1.25, 1.25),
        aspect="equal",
        xticks=np.linspace(-1, 1, 5),
        yticks=np.linspace(-1, 1, 5),
    )
    name_points(ax, tips, list(names), colors, shafts)
    return ax


def longest(result: xr.Dataset, values: xr.DataArray, count: int) -> tuple[Array, Array]:
    """The features that reach furthest, and their names. On two components, the ends of each get a turn."""
    facts.require_count("n_features", count)
    rows = _rows(result, values)
    lengths = np.nan_to_num(np.linalg.norm(rows, axis=1), nan=-1)
    order = np.argsort(-lengths, kind="stable")[: max(1, int((lengths >= 0).sum()))]
    if rows.shape[1] == 2:  # Or one strong programme would take every arrow.
        directions = np.round(np.arctan2(*rows[order].T) / (np.pi / 2)) % 4
        places = np.empty(len(order))
        for direction in range(4):
            places[directions == direction] = np.arange((directions == direction).sum())
        order = order[np.argsort(-lengths[order] * 0.85**places, kind="stable")]
    return rows[order[:count]], facts.feature_names(result, order[:count])


def draw_arrows(ax: Axes, tips: Array, color: str) -> Array:
    """Returns points along their shafts, for names to avoid."""
    style = {"arrowstyle": "-|>", "color": color, "linewidth": 1, "shrinkA": 0, "shrinkB": 0, "mutation_scale": 8}
    for tip in tips:
        ax.annotate("", tip, (0, 0), arrowprops=style, zorder=4, in_layout=False)
    return np.concatenate([tips * part for part in np.linspace(0.2, 0.95, 8)])


def variable_names(result: xr.Dataset) -> list[str]:
    """Of the variables that were fitted together, if there were any."""
    labels = result.center.coords.get(VARIABLE)
    return list(dict.fromkeys(labels.values)) if labels is not None and labels.ndim == 1 else []


def _of_variable(result: xr.Dataset, variable: str) -> xr.Dataset:
    if not (names := variable_names(result)):
        raise BigPCAError("variable= is for a fit of several variables, and this is of one. Leave it out.")
    facts.require_choice("variable", variable, names)
    return result.isel({result[VARIABLE].dims[0]: result[VARIABLE].values == variable})


def _is_measured(along: xr.DataArray) -> bool:
    """Whole numbers are names or positions, unless they are evenly spaced from somewhere past the start."""
    if along.dtype.kind in "iu" and POSITIONS not in along.attrs:
        return bool(along.min() > 1) and len(np.unique(np.diff(along))) == 1
    return along.dtype.kind in "fM"


def _unwrapped(values: xr.DataArray, dim: Any) -> xr.DataArray:
    """Longitudes start after their widest gap, so that a region across the date line is in one piece."""
    east = values[dim].values
    gaps = np.diff(east, append=east[0] + 360)
    if gaps.max() <= 1.5 * gaps[-1]:
        return values
    return values.assign_coords({dim: values[dim].copy(data=east + 360 * (east <= east[gaps.argmax()]))}).sortby(dim)


def _with_gaps(values: xr.DataArray, dim: Any) -> xr.DataArray:
    """Cells of NaN beside a jump in a coordinate, across which their neighbours would be stretched."""
    steps = np.diff(at := values[dim].values)
    if len(steps) < 3 or not values.indexes[dim].is_unique:
        return values
    usual = np.maximum(np.r_[steps[1], steps[:-1]], np.r_[steps[1:], steps[-2]])
    jumps = np.flatnonzero(steps > 3 * usual)
    return values.reindex({dim: np.sort([*at, *at[jumps] + usual[jumps], *at[jumps + 1] - usual[jumps]])})


def _rows(result: xr.Dataset, values: xr.DataArray) -> Array:
    return values.transpose(*result.center.dims, "component").values.reshape(-1, result.sizes["component"])


def _map(values: xr.DataArray, title: str, ax: Axes | None) -> Axes:
    values = values.T if str(values.dims[0]).lower().startswith(("lon", "x")) else values
    for dim in [dim for dim in values.indexes if values[dim].dtype.kind in "iuf"]:
        values = _unwrapped(values.sortby(dim), dim) if str(dim).lower().startswith("lon") else values.sortby(dim)
        values = _with_gaps(values, dim)
    down, across = (values[dim] for dim in values.dims)
    y, x = (c.values if c.dtype.kind in "iuf" else np.arange(c.size) for c in (down, across))
    on_earth = str(down.name).lower().startswith("lat") and str(across.name).lower().startswith("lon")
    ax = axes(ax, (7.4, float(np.clip(1 + 5.6 * np.ptp(y) / np.ptp(x), 2.6, 7)) if on_earth else 4.8))
    reach, colors = float(np.abs(values).max()) or 1, colormaps["RdBu_r"].with_extremes(bad="#9a9a9a")
    step = 1 + max(values.shape) // 2000
    thinned = x[::step], y[::step], values.values[::step, ::step]
    mesh = ax.pcolormesh(*thinned, cmap=colors, vmin=-reach, vmax=reach, shading="nearest", rasterized=True)
    colorbar(ax, mesh, title)
    for axis, coordinate in ((ax.xaxis, across), (ax.yaxis, down)):
        axis.set_label_text(_title(coordinate))
        if coordinate.dtype.kind not in "iuf":
            ticks = np.arange(0, coordinate.size, 1 + coordinate.size // 20)
            axis.set_ticks(ticks, list(map(literal, coordinate.values[ticks])))
    ax.set_aspect("equal" if on_earth else "auto")
    return ax


def _title(coordinate: xr.DataArray) -> str:
    units = str(coordinate.attrs.get("units", "")).replace("degrees_north", "°N").replace("degrees_east", "°E")
    return literal(coordinate.name) + (f" ({literal(units)})" if units else "")
