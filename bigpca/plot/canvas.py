"""Axes, colours and text that all the plots share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from bigpca.analysis import facts
from bigpca.errors import BigPCAError
from bigpca.result.labelling import WEIGHTS

BLUE, RED, GREY, FAINT = "#0072b2", "#c2410c", "#555555", "#c8c8c8"
# Okabe and Ito's colours, which colour-blind readers can tell apart, and four more.
_PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933", "#882255", "#000000")
ZERO_LINE: Any = {"color": "#e2e2e2", "linewidth": 0.8, "zorder": 0}
_LONGEST = 32
_off_screen = ContextVar("off_screen", default=False)


@contextmanager
def off_screen() -> Iterator[None]:
    """Within the block, new figures are not pyplot's, and so never reach a window or a notebook."""
    token = _off_screen.set(True)
    try:
        yield
    finally:
        _off_screen.reset(token)


def axes(ax: Axes | None, size: tuple[float, float] = (6.4, 4.8)) -> Axes:
    if ax is None and _off_screen.get():
        ax = FigureCanvasAgg(Figure(size, layout="constrained")).figure.add_subplot()
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def palette(count: int) -> list[str]:
    if count <= len(_PALETTE):
        return list(_PALETTE[:count])
    colors = [
        color for name in ("tab20", "tab20b") for start in (0, 1) for color in colormaps[name](range(start, 20, 2))
    ]
    # The last is black, as it may stand for all the rare levels.
    return [*(to_hex(colors[number % len(colors)]) for number in range(count - 1)), "#000000"]


def shortened(name: Any, longest: int = _LONGEST) -> str:
    """One line. Names that are paths differ at their ends, so it is the middle that goes."""
    text = str(pd.Timestamp(name) if isinstance(name, np.datetime64) else name).removesuffix(" 00:00:00")
    text = text if len(text) <= longest else f"{text[: longest // 2]}…{text[1 - longest // 2 :]}"
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def literal(name: Any) -> str:
    """matplotlib would read text between dollar signs as a formula."""
    return shortened(name).replace("$", r"\$")


def component_names(result: xr.Dataset) -> list[str]:
    return [f"{'RC' if WEIGHTS in result else 'PC'}{number}" for number in result.component.values]


def axis_titles(result: xr.Dataset) -> list[str]:
    shares = result.explained_variance_ratio.values
    return [f"{name} ({percent(share)})" for name, share in zip(component_names(result), shares, strict=True)]


def percent(share: float) -> str:
    return f"{share:.1%}" if share >= 0.001 or share < 1e-12 else f"{100 * share:.1g}%"


def plane(result: xr.Dataset, components: Any, ax: Axes | None, size: tuple[float, float]) -> tuple[xr.Dataset, Axes]:
    """Two components, by default the first, and axes that are labelled for them."""
    if components is None and result.sizes["component"] == 1:
        raise BigPCAError("This plot needs two components, and the result has one. Fit more.")
    components = result.component.values[:2] if components is None else components
    if np.shape(components) != (2,) or components[0] == components[1]:
        raise BigPCAError(f"components={components!r} is not valid. Give two different numbers, such as (1, 2).")
    pair, ax = facts.selected(result, components), axes(ax, size)
    ax.set(**dict(zip(("xlabel", "ylabel"), axis_titles(pair), strict=True)))
    ax.axhline(0, **ZERO_LINE)
    ax.axvline(0, **ZERO_LINE)
    return pair, ax


def colorbar(ax: Axes, scale: Any, title: str, bottom: float = 0, height: float = 1) -> Any:
    figure: Any = ax.get_figure()
    bar = figure.colorbar(scale, ax.inset_axes((1.03, bottom, 0.028, height)), label=title)
    bar.outline.set_visible(False)
    return bar


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], **options: Any) -> Any:
    # matplotlib drops an entry whose name starts with an underscore.
    drawn = ax.legend(handles, ["-"] * len(names), frameon=False, fontsize="small", **options)
    for text, name in zip(drawn.get_texts(), names, strict=True):
        text.set_text(name)
    return drawn
