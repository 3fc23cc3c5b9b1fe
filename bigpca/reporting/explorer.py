"""The data behind the page's interactive score plot."""

from typing import Any

import numpy as np
import pandas as pd

from bigpca.analysis import facts
from bigpca.analysis.covariates import Covariate, on_a_scale
from bigpca.blocks import Array
from bigpca.matrix.annotations import as_series
from bigpca.plot.canvas import BLUE, FAINT, axis_titles, palette, shortened
from bigpca.plot.points import color_range, lumped
from bigpca.reporting.findings import Findings

MOST_POINTS = 20_000
_LONGEST_NAME = 80
_STEPS = 30_000  # Across the range of a score or a number: finer than any screen, in five digits.


class Explorer:
    """A random sample of the observations, in an order of which any beginning is one too."""

    def __init__(self, findings: Findings) -> None:
        shown, dim = findings.shown, facts.observation_dim(findings.shown)
        self.total, self.findings = shown.sizes[dim], findings
        rows = np.random.default_rng(0).choice(self.total, min(self.total, MOST_POINTS), replace=False)
        scores = shown.scores.transpose(dim, "component").data[np.sort(rows)]
        self.rows, self.scores = rows, np.asarray(scores)[rows.argsort().argsort()]
        self.names = [shortened(name, _LONGEST_NAME) for name in shown[dim].to_index()[rows]]

    def sample(self, count: int) -> dict[str, Any]:
        shown, rows = self.findings.shown, self.rows[:count]
        titles, columns = axis_titles(shown), [_rounded(column) for column in self.scores[:count].T]
        round_ellipse = len(titles) > 1 and facts.option(shown, "center") and "component_correlation" not in shown
        if len(titles) == 1:  # Against itself, it would be a diagonal.
            titles, columns = ["Observation number", *titles], [rows.tolist(), *columns]
        return {
            "total": self.total,
            "names": self.names[:count],
            "titles": titles,
            "variances": shown.explained_variance.values.tolist() if round_ellipse else None,
            "scores": columns,
            "colors": [self._color(name, values, rows) for name, values in self.findings.covariates.items()],
            "plain": BLUE,
            "missing": FAINT,
        }

    def _color(self, name: str, values: Covariate, rows: Array) -> dict[str, Any]:
        entry = {"name": shortened(name, _LONGEST_NAME)}
        if isinstance(values, pd.Categorical):
            codes, levels = lumped(values)
            names = [shortened(level, _LONGEST_NAME) for level in levels]
            return entry | {"codes": codes[rows].tolist(), "levels": names, "palette": palette(len(levels))}
        given = on_a_scale(as_series(self.findings.shown[name].variable[rows]))
        if is_date := given.dtype.kind == "M":
            values = ((given - pd.Timestamp(0)) / pd.Timedelta(seconds=1)).round().to_numpy()
        numbers, ends = values if is_date else values[rows], color_range(values)
        listed = _rounded(numbers, 0 if is_date else None)
        return entry | {
            "values": listed,
            "range": [float(np.nan_to_num(ends.vmin or 0)), float(np.nan_to_num(ends.vmax or 0))],
            "dates": is_date,
        }


def _rounded(values: Array, digits: int | None = None) -> list[float | None]:
    if digits is None:
        spread = np.fmax.reduce(values) - np.fmin.reduce(values)
        digits = int(np.ceil(-np.log10(spread / _STEPS))) if spread > 0 else 12
    return [None if value != value else round(value, max(digits, 0)) for value in values.tolist()]
