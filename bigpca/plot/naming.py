"""Write names beside points so that they do not cover each other."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bigpca.blocks import Array
from bigpca.plot.canvas import GREY, literal

_TURNS = np.radians([0, *(sign * angle for angle in range(20, 180, 20) for sign in (1, -1)), 180])
_REACHES = np.array([4, 9, 15, 22, 30, 40, 52, 66])  # Points.
_PAD = 1.5
_BACKING = {"boxstyle": "round,pad=0.1", "facecolor": "white", "alpha": 0.7, "linewidth": 0}


def name_points(ax: Axes, points: Array, names: Sequence[Any], colors: Any = GREY, avoid: Array | None = None) -> None:
    """Each name, in turn, takes the nearest free place, outwards if it can. Call this once the limits are final."""
    if not len(points):
        return
    figure: Any = ax.get_figure()
    getattr(figure, "figure", figure).draw_without_rendering()  # Settles the layout.
    per_point = figure.dpi / 72
    spots, frame = ax.transData.transform(points) / per_point, ax.bbox.extents / per_point
    obstacles = spots if avoid is None else np.vstack([spots, ax.transData.transform(avoid) / per_point])
    taken, middle = np.empty((0, 4)), ax.transData.transform((0, 0)) / per_point
    for point, spot, name, color in zip(points, spots, names, np.broadcast_to(colors, len(points)), strict=True):
        style = {"color": color, "fontsize": 8, "ha": "center", "va": "center", "zorder": 6, "in_layout": False}
        text = ax.annotate(literal(name), point, (0, 0), textcoords="offset points", bbox=_BACKING, **style)
        half = text.get_window_extent().size / per_point / 2 + _PAD
        angles = np.arctan2(*(spot - middle)[::-1]) + _TURNS
        directions = np.tile(np.column_stack([np.cos(angles), np.sin(angles)]), (len(_REACHES), 1))
        reaches = np.repeat(_REACHES, len(_TURNS))
        offsets = directions * reaches[:, None] + np.clip(1.6 * directions, -1, 1) * (half - _PAD)
        boxes = np.hstack([spot + offsets - half, spot + offsets + half])
        outside = np.maximum(frame[:2] - boxes[:, :2], 0) + np.maximum(boxes[:, 2:] - frame[2:], 0)
        covered = _overlaps(boxes, np.hstack([obstacles - 2, obstacles + 2]))
        turning = 3 * np.abs(np.tile(_TURNS, len(_REACHES)))
        best = np.argmin(20 * _overlaps(boxes, taken) + 50 * outside.sum(axis=1) + covered + reaches + turning)
        text.xyann, taken = tuple(offsets[best]), np.vstack([taken, boxes[best]])
        if reaches[best] > _REACHES[0]:
            line = {"arrowstyle": "-", "color": color, "linewidth": 0.5, "alpha": 0.7, "shrinkA": 0, "shrinkB": 2}
            end = np.clip(0, offsets[best] - half + _PAD, offsets[best] + half - _PAD)
            ax.annotate("", point, tuple(end), textcoords="offset points", arrowprops=line, zorder=5, in_layout=False)


def _overlaps(boxes: Array, others: Array) -> Array:
    """The area that each box shares with the others."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    return np.maximum(sides, 0).prod(axis=2).sum(axis=1)
