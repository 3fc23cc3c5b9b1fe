"""Plots that help to judge a result."""

from typing import Any

import numpy as np
import scipy.special
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from bigpca import analysis
from bigpca.analysis import facts
from bigpca.analysis.choosing import suitable_count
from bigpca.errors import BigPCAError, counted
from bigpca.plot.canvas import BLUE, FAINT, GREY, RED, axes, colorbar, component_names, legend, literal, palette
from bigpca.plot.naming import name_points
from bigpca.plot.points import MOST_MARKS, Encoding, draw_points

_QUANTILES = 400


def scree(
    result: xr.Dataset,
    n_components: int = 50,
    *,
    kept: int | None = None,
    cumulative: bool = False,
    errors: bool | float | str = False,
    ax: Axes | None = None,
) -> Axes:
    """The share of the variance in each of the first components.

    Those after ``kept`` are grey. ``cumulative`` adds the running total, and ``errors`` the standard errors: give
    True, or the ``n_effective`` of :func:`bigpca.analysis.standard_errors`.
    """
    facts.require_count("n_components", n_components)
    facts.require_count("kept", kept or 1)
    table, ax = analysis.summary(facts.checked(result)).iloc[:n_components], axes(ax, (6.4, 3.8))
    numbers, shares = table.index.to_numpy(), 100 * table.share.to_numpy()
    colors = np.where(np.arange(len(table)) < (len(table) if kept is None else kept), BLUE, FAINT)
    spread = None
    if errors is not False:
        found = analysis.standard_errors(result, None if errors is True else errors).values[:n_components]
        spread = 100 * found / float(result.total_variance)
    bars = ax.bar(numbers, shares, 0.8, color=colors, yerr=spread, error_kw={"ecolor": GREY, "elinewidth": 0.9})
    if cumulative:
        (line,) = ax.plot(numbers, 100 * table.cumulative_share, ".-", color=RED, linewidth=1)
        legend(ax, [line], ["Cumulative"], loc="center right")
    elif len(table) <= 12 and spread is None:
        ax.bar_label(bars, fmt="%.1f", padding=2, fontsize="small", color=GREY)
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.set(xlabel="Component", ylabel="Share of the variance (%)", xlim=(numbers.min() - 0.7, numbers.max() + 0.7))
    return ax


def qq(result: xr.Dataset, components: Any = None, *, ax: Axes | None = None) -> Axes:
    """The standardised scores of some components, by default the first three, against normal quantiles."""
    result = facts.checked(result, "scores")
    chosen = (
        facts.leading(result, None).isel(component=slice(3))
        if components is None
        else facts.selected(result, components)
    )
    values, ax = chosen.scores.transpose("component", ...).values, axes(ax, (5.4, 4.8))
    n = values.shape[1]
    # Evenly spaced along the axis, so that the tails keep all their points.
    even = scipy.special.ndtr(np.linspace(-1, 1, _QUANTILES) * scipy.special.ndtri(1 - 0.5 / n))
    ranks = np.arange(n) if n <= _QUANTILES else np.unique((even * n).astype(int))
    normal, lines = scipy.special.ndtri((ranks + 0.5) / n), []
    for row, color in zip(values, palette(len(values)), strict=True):
        observed = (np.sort(row)[ranks] - row.mean(dtype=np.float64)) / (row.std(dtype=np.float64) or 1)
        lines += ax.plot(normal, observed, "o", markersize=5 if n < 30 else 3, markeredgewidth=0, color=color)
    ax.axline((0, 0), slope=1, color=GREY, linewidth=0.8, linestyle="--", zorder=1)
    legend(ax, lines, component_names(chosen), loc="upper left", markerscale=1.5, handletextpad=0.2)
    ax.set(xlabel="Normal quantile", ylabel="Standardised score")
    return ax


def outliers(result: xr.Dataset, data: Any = None, *, names: int = 8, ax: Axes | None = None, **options: Any) -> Axes:
    """Q against T², with their limits, and ``names`` for so many of the furthest that are flagged.

    The arguments go to :func:`bigpca.analysis.outliers`; or give, alone, what that returned. Of a result with all its
    components, those above the noise are kept.
    """
    facts.require_count("names", names or 1)
    if data is not None and facts.is_whole(facts.checked(result)):
        options = {"n_components": suitable_count(result) or 1} | options
    found = result if data is None else analysis.outliers(result, data, **options)
    if not isinstance(found, xr.Dataset) or "t2_limit" not in found:
        raise BigPCAError("plot.outliers needs the data as well as the result, or what analysis.outliers returned.")
    t2, q, flags, ax = found.t2.values, found.q.values, found.outlier.values, axes(ax, (6.8, 4.8))
    limits = float(found.t2_limit), float(found.q_limit)
    kinds = Encoding(f"α = {found.attrs['alpha']:g}", flags.astype(np.int8), ["Within limits", "Flagged"])  # noqa: RUF001
    draw_points(ax, t2, q, kinds)
    flagged = np.flatnonzero(flags)
    flagged = flagged[np.argsort(-np.maximum(t2[flagged] / limits[0], q[flagged] / limits[1]), kind="stable")]
    if len(t2) > MOST_MARKS:  # Single cells of a density are easily missed.
        ax.scatter(t2[flagged[:200]], q[flagged[:200]], s=8, color=palette(2)[1], linewidths=0, zorder=3)
    ax.axvline(limits[0], color=GREY, linewidth=0.8, linestyle="--", zorder=3)
    ax.axhline(limits[1], color=GREY, linewidth=0.8, linestyle="--", zorder=3)
    ax.set(xlim=(0, 1.08 * max(t2.max(), limits[0])), ylim=(0, 1.08 * max(q.max(), limits[1])))
    count = found.attrs["n_components"]
    ax.set(xlabel=f"Hotelling's T² on {counted(count, 'component')}", ylabel="Q: squared distance from them")
    rows = flagged[:names]
    name_points(ax, np.column_stack([t2[rows], q[rows]]), list(found[found.t2.dims[0]].to_index()[rows]))
    return ax


def associations(
    result: xr.Dataset, covariates: Any = None, n_components: int = 10, *, alpha: float = 0.05, ax: Axes | None = None
) -> Axes:
    """A grid of R², with a star where the adjusted p-value is below ``alpha``.

    The first two arguments go to :func:`bigpca.analysis.associations`; or give, alone, what that returned.
    """
    facts.require_count("n_components", n_components)
    facts.require_share("alpha", alpha, 0.05)
    tested = isinstance(result, xr.Dataset) and "p_adjusted" in result.data_vars
    found = result if tested else analysis.associations(result, covariates)
    found = found.expand_dims([dim for dim in ("covariate", "component") if dim not in found.dims])
    found = found.isel(component=slice(n_components))
    r2, p = (found[name].transpose("covariate", "component").values for name in ("r2", "p_adjusted"))
    ax = axes(ax, (2.8 + 0.5 * r2.shape[1], 1.3 + 0.4 * max(2, len(r2))))
    image = ax.imshow(r2, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), value in np.ndenumerate(r2) if r2.shape[1] <= 20 else ():
        text = "" if np.isnan(value) else f"{value:.2f}{'*' if p[row, column] < alpha else ''}"
        ax.text(column, row, text, ha="center", va="center", fontsize=8, color="white" if value > 0.55 else "black")
    ax.set_xticks(range(r2.shape[1]), found.component.values)
    ax.set_yticks(range(len(r2)), list(map(literal, found.covariate.values)))
    ax.set_xlabel(f"Component (* adjusted p < {alpha:g})" if r2.shape[1] <= 20 else "Component")
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    colorbar(ax, image, "R²")
    return ax
