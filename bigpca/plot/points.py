"""Draw observations: a mark for each, or their density where there are too many."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.ndimage
import xarray as xr
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, LogNorm, Normalize, to_rgba_array
from matplotlib.lines import Line2D

from bigpca.analysis.covariates import on_a_scale, one_column, typed
from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.plot.canvas import BLUE, FAINT, GREY, colorbar, legend, literal, palette

MOST_MARKS = 20_000
MOST_LEVELS, MOST_SHAPES = 30, 10
_VECTOR_MARKS = 2000  # More become an image within a PDF or an SVG.
_BINS, _LONELY = 300, 31
_MARKERS = "os^DvP<X>*"
_DENSITY = LinearSegmentedColormap.from_list("density", ["#b5d4ea", BLUE, "#04203f"])


class Encoding(NamedTuple):
    """An annotation as it is drawn: numbers, or the codes of ``levels`` with -1 for gaps."""

    name: str
    values: Array
    levels: list[str] | None
    is_date: bool = False

    @classmethod
    def of(cls, result: xr.Dataset, given: Any, caller: str, most_levels: int | None = None) -> "Encoding":
        """With ``most_levels``, numbers count as levels too."""
        name, column = one_column(result, given, caller)
        if not most_levels and (column := on_a_scale(column)).dtype.kind == "M":
            return cls(name, dates.date2num(column.to_numpy("M8[us]")), None, True)
        if not isinstance(values := typed(column, categorical=bool(most_levels)), pd.Categorical):
            return cls(name, values, None)
        if most_levels and len(values.categories) > most_levels:
            raise BigPCAError(
                f"{name!r} has {len(values.categories):,} values, and {caller} shows {most_levels}. Use color=."
            )
        return cls(name, *lumped(values))


def lumped(values: pd.Categorical) -> tuple[Array, list[str]]:
    """The codes and names of the levels, with the rarest as one if there are too many to tell apart."""
    codes, names = values.codes, values.categories
    if len(names) <= MOST_LEVELS:
        return codes, list(map(str, names))
    common = np.sort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[: MOST_LEVELS - 1])
    places = np.append(np.full(len(names), len(common)), -1)
    places[common] = np.arange(len(common))
    return places[codes], [*map(str, names[common]), f"({len(names) - len(common):,} others)"]


def draw_points(ax: Axes, x: Array, y: Array, color: Encoding | None = None, shape: Encoding | None = None) -> None:
    """A density has no shapes. Each of its cells has the mean of its observations' colours."""
    scale = None
    if color is not None and color.levels is None:
        scale = ScalarMappable(color_range(color.values), colormaps["viridis"].with_extremes(bad=FAINT))
    if len(x) > MOST_MARKS:
        _density(ax, x, y, color, scale)
    else:
        _marks(ax, x, y, color, shape, scale)
    entries = [*_entries(color, True), *_entries(shape if len(x) <= MOST_MARKS else None, False)]
    if scale is not None and color is not None:
        bar = colorbar(ax, scale, literal(color.name), *((0, 0.45) if entries else (0.15, 0.7)))
        if color.is_date:
            bar.locator = locator = dates.AutoDateLocator()
            bar.formatter = dates.ConciseDateFormatter(locator)
    if entries:
        handles, names = zip(*entries, strict=True)
        place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(entries) // 24}
        for text, handle in zip(
            legend(ax, handles, names, handletextpad=0.2, **place).get_texts(), handles, strict=True
        ):
            text.set_fontweight("bold" if handle.get_marker() == "None" else "normal")


def color_range(values: Array) -> Normalize:
    """A few extreme values would leave all the others one colour."""
    known = values[:: 1 + len(values) // 10**5]
    known = known[~np.isnan(known)]
    low, high = np.quantile(known, (0.005, 0.995)) if len(known) > 1000 else (0, 0)
    return Normalize(*((low, high) if low < high else (np.fmin.reduce(values), np.fmax.reduce(values))))


def _level_colors(color: Encoding) -> Array:
    return to_rgba_array([*palette(len(color.levels or ())), FAINT])


def _marks(ax: Axes, x: Array, y: Array, color: Encoding | None, shape: Encoding | None, scale: Any) -> None:
    colors = np.broadcast_to(to_rgba_array(BLUE), (len(x), 4))
    if color is not None:
        colors = _level_colors(color)[color.values] if scale is None else scale.to_rgba(color.values)
    size = float(np.clip(400 / len(x) ** 0.5, 3, 45))
    style: Any = {
        "s": size,
        "alpha": 0.9 if len(x) < 500 else 0.7,
        "linewidths": 0,
        "rasterized": len(x) > _VECTOR_MARKS,
    }
    order = np.random.default_rng(0).permutation(len(x)) if color and len(x) > 500 else np.arange(len(x))
    codes = np.zeros(len(x), int) if shape is None else shape.values
    for code in np.unique(codes):
        rows = order[codes[order] == code]  # Shuffled, so that no level hides the others.
        ax.scatter(x[rows], y[rows], c=colors[rows], marker=_MARKERS[code] if code >= 0 else ".", zorder=2, **style)


def _density(ax: Axes, x: Array, y: Array, color: Encoding | None, scale: Any) -> None:
    (columns, left, right), (rows, bottom, top) = _binned(x), _binned(y)
    cells = rows * _BINS + columns
    counts = np.bincount(cells, minlength=_BINS**2)
    norm = LogNorm(1, max(2, int(counts.max())))
    if color is None:
        pixels = _DENSITY(norm(np.ma.masked_equal(counts, 0)))
        colorbar(ax, ScalarMappable(norm, _DENSITY), "Observations in a cell", 0.15, 0.7)
    else:
        if scale is None:
            levels = _level_colors(color)
            codes = cells * len(levels) + color.values % len(levels)
            sums = np.bincount(codes, minlength=len(counts) * len(levels)).reshape(len(counts), -1) @ levels
            pixels = sums / np.maximum(counts, 1)[:, None]
        else:
            known = ~np.isnan(color.values)
            totals, having = (np.bincount(cells[known], w, len(counts)) for w in (color.values[known], None))
            pixels = scale.to_rgba(totals / np.where(having, having, np.nan))
        pixels[:, 3] = np.where(counts, 0.35 + 0.65 * norm(np.maximum(counts, 1)), 0)
    image = np.clip(pixels, 0, 1).reshape(_BINS, _BINS, 4)
    drawn = ax.imshow(image, extent=(left, right, bottom, top), origin="lower", aspect="auto", zorder=2)
    drawn.sticky_edges.x[:] = drawn.sticky_edges.y[:] = []  # type: ignore[index]
    around = scipy.ndimage.uniform_filter(counts.reshape(_BINS, _BINS) * 1.0, _LONELY, mode="constant") * _LONELY**2
    if len(lonely := np.flatnonzero((around.ravel() < 1.5)[cells])):  # A single cell is too small to be seen.
        ax.plot(x[lonely], y[lonely], ".", markersize=3, color=GREY, zorder=2)
    ax.autoscale()


def _binned(values: Array) -> tuple[Array, float, float]:
    low, high = float(values.min()), float(values.max())
    high = high if high > low else low + 1
    return np.minimum((values - low) * (_BINS / (high - low)), _BINS - 1).astype(np.int32), low, high


def _entries(encoding: Encoding | None, colored: bool) -> Iterator[tuple[Line2D, str]]:
    if encoding is None or encoding.levels is None:
        return
    yield Line2D([], [], linestyle=""), literal(encoding.name)
    names = [*map(literal, encoding.levels), *["(missing)"] * bool((encoding.values < 0).any())]
    for code, name in enumerate(names):
        marker = "o" if colored else _MARKERS[code] if code < len(encoding.levels) else "."
        color = _level_colors(encoding)[code] if colored else GREY
        yield Line2D([], [], linestyle="", marker=marker, color=color, markeredgewidth=0), name
