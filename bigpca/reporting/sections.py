"""What the page says, as plain text, tables and images. The template escapes it all."""

import base64
import io
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import xarray as xr

from bigpca import analysis, plot
from bigpca.analysis import facts
from bigpca.analysis.covariates import lies_along_a_scale
from bigpca.errors import BigPCAError, counted
from bigpca.plot.canvas import component_names, off_screen, shortened
from bigpca.plot.features import variable_names
from bigpca.plot.points import MOST_MARKS
from bigpca.reporting.findings import Findings
from bigpca.result.labelling import WEIGHTS

_MOST_ROWS, _LONGEST_CELL = 100, 300
_MOST_VARIABLES = 4
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "bigpca", "text.usetex": False, "text.parse_math": True}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_RULES = {
    "marchenko-pastur": "Above independent noise (Marchenko-Pastur)",
    "broken-stick": "Above a broken stick",
    "kaiser": "Above one feature's variance (Kaiser)",
    "variance": "80% of the variance",
    "reconstruction": "Least reconstruction error",
}


class Picture(NamedTuple):
    source: str
    caption: str


class Table(NamedTuple):
    """The first ``text`` columns are words, and the others numbers."""

    caption: str
    header: Sequence[str]
    rows: list[list[str]]
    text: int
    wide: bool


class Section(NamedTuple):
    title: str
    pictures: list[Picture]
    tables: list[Table]


def overview(findings: Findings) -> dict[str, str]:
    result, fitted = findings.result, findings.result.attrs.get("n_observations")
    here = result.scores.size // result.sizes["component"] if "scores" in result else fitted
    return {
        **({"Observations": f"{here:,}" if here == fitted else f"{here:,} of {fitted:,} fitted"} if fitted else {}),
        "Features": f"{int(result.center.count()):,}",
        "Components": f"{result.sizes['component']:,}",
        "Variance kept": f"{float(result.explained_variance_ratio.sum()):.1%}",
        "Largest relative error": f"{float(result.relative_error.max()):.0e}",
    }


def sections(findings: Findings) -> Iterator[Section]:
    makers = _observations, _variance, _features, _associations, _outliers, _method
    return (section for make in makers if (section := make(findings)))


def _observations(findings: Findings) -> Section | None:
    shown, color = findings.shown, next(iter(findings.covariates), None)
    if "scores" not in shown:
        return None
    first, dim = shown.component.values[:2], facts.observation_dim(shown)
    drawn = "The density of all observations" if shown.sizes[dim] > MOST_MARKS else "The observations"
    normal = " The ellipse would hold 95% of normal data." if len(first) == 2 and facts.option(shown, "center") else ""
    pictures = [_picture(f"{drawn}.{normal}", plot.scores, shown, first, color)]
    if lies_along_a_scale(shown) and len(first) == 2:
        pictures.append(_picture(f"The first component along {shortened(dim)}.", plot.scores, shown, first[0]))
    elif len(first) == 2 and shown.center.ndim == 1:
        pictures.append(
            _picture("Biplot, with the longest loadings in each direction.", plot.biplot, shown, first, color)
        )
    pictures.append(_picture("Scores against normal quantiles. Groups and outliers leave the line.", plot.qq, shown))
    return Section("Observations", pictures, [])


def _variance(findings: Findings) -> Section:
    result, kept = findings.result, findings.counts.get("marchenko-pastur")
    note = (
        "" if kept in (None, result.sizes["component"]) else " Grey components are within reach of independent noise."
    )
    columns = zip(
        component_names(result), analysis.summary(result).to_numpy(), result.relative_error.values, strict=True
    )
    rows = [[name, f"{sd:#.4g}".rstrip("."), f"{s:.2%}", f"{c:.2%}", f"{e:.0e}"] for name, (sd, s, c), e in columns]
    header = "Component", "Standard deviation", "Share", "Cumulative", "Relative error"
    tables = [_table("Variances", header, rows)]
    if findings.counts:
        beyond = f"{result.sizes['component']} or more"
        counts = [[_RULES[method], beyond if count is None else count] for method, count in findings.counts.items()]
        tables.append(_table("Components to keep", ("Rule", "Count"), counts))
    return Section("Variance", [_picture(f"Scree plot.{note}", plot.scree, result, kept=kept)], tables)


def _features(findings: Findings) -> Section:
    shown, pictures = findings.shown, []
    numbers, names, shape = shown.component.values, component_names(shown), shown.center.squeeze().shape
    is_table = len(shape) < 2 and not facts.grids(shown)
    variables: list[Any] = variable_names(shown)[:_MOST_VARIABLES] if facts.grids(shown) or len(shape) > 2 else []
    for number, name in zip(numbers[: 4 if len(shape) == 2 else 2], names, strict=False):
        for variable in variables or [None]:
            caption = f"Loadings on {name}." if variable is None else f"Loadings of {shortened(variable)} on {name}."
            with suppress(BigPCAError):  # A field with levels has no single map.
                pictures.append(_picture(caption, plot.loadings, shown, number, variable=variable))
    if len(numbers) > 1 and facts.option(shown, "center") and is_table:
        caption = "Correlations of the features with the first two components."
        pictures.append(_picture(caption, plot.correlation_circle, shown, numbers[:2]))
    rows = []
    for name, vector in zip(names, facts.vectors(shown).T, strict=True):
        order = np.argsort(-np.abs(vector), kind="stable")
        ends = (order[sign * vector[order] > 0][: 8 if is_table else 2] for sign in (1, -1))
        rows.append([name, *("; ".join(shortened(n, 60) for n in facts.feature_names(shown, end)) for end in ends)])
    table = _table("Largest loadings", ("Component", "Positive", "Negative"), rows, 3, wide=True)
    return Section("Features", pictures, [table])


def _associations(findings: Findings) -> Section | None:
    if (tested := findings.associations) is None:
        return None
    rows, names = [], component_names(findings.shown)
    for number, best in enumerate(tested.r2.fillna(-1).values.argmax(axis=1)):
        entry = tested.isel(covariate=number, component=best)
        p = float(entry.p_adjusted)
        numbers = f"{float(entry.r2):.3f}", "< 1e-300" if p < 1e-300 else f"{p:.2g}", f"{int(entry.n):,}"
        rows.append([entry.covariate.item(), entry.kind.item(), names[best], *numbers])
    header = "Annotation", "Kind", "Component", "R²", "Adjusted p", "n"
    picture = _picture("The share of each component that each annotation explains.", plot.associations, tested)
    return Section("Annotations", [picture], [_table("The component that tracks each best", header, rows, 3)])


def _outliers(findings: Findings) -> Section | None:
    if (found := findings.outliers) is None:
        return None
    rows = []
    for name, title in (("t2", "T²"), ("q", "Q")):
        values = np.sort(found[name].values[found[f"{name}_flag"].values])[::-1]
        drivers = found[f"{name}_drivers"].values
        for label, value, features in zip(found[f"{name}_flagged"].values[:6], values, drivers, strict=False):
            cause = "; ".join(shortened(feature, 60) for feature in features[:3])
            rows.append([shortened(label, 80), cause, title, f"{value:.4g}", f"{float(found[f'{name}_limit']):.4g}"])
    caption = (
        f"{int(found.outlier.sum()):,} of {counted(found.t2.size, 'observation')} pass a limit. "
        f"Each limit would flag {found.attrs['alpha']:.0%} of normal data."
    )
    header = "Observation", "Driven by", "Statistic", "Value", "Limit"
    tables = [_table("The furthest out", header, rows, 3, wide=True)] if rows else []
    return Section("Outliers", [_picture(caption, plot.outliers, found)], tables)


def _method(findings: Findings) -> Section:
    result = findings.result
    options = [[name, repr(value)] for name, value in json.loads(result.attrs["options"]).items() if value is not None]
    options += [["rotation", _called("rotate", json.loads(result.attrs["rotation"]))]] if WEIGHTS in result else []
    steps = [
        [number, _called(s["step"], s["parameters"])]
        for number, s in enumerate(json.loads(result.attrs.get("steps", "[]")), 1)
    ]
    accuracy = [
        ["Method", f"{result.attrs['solver']} in {result.attrs['precision']}"],
        ["Relative error of the variances", f"about {float(result.relative_error.max()):.0e} at most"],
        *_compression(result),
    ]
    tables = [_table("Accuracy", (), accuracy, 2), _table("Options", (), options, 2)]
    return Section("Method", [], tables + ([_table("Steps", (), steps, 2)] if steps else []))


def _compression(result: xr.Dataset) -> list[list[str]]:
    if WEIGHTS in result or "scores" not in result or not facts.has_all_features(result):
        return []
    last = analysis.compression(result).iloc[-1]
    return [
        ["Size of the dense data over the result's", f"{last.ratio:,.1f}"],
        ["Relative error of the rebuilt data", f"{last.relative_error:.3g}"],
    ]


def _called(name: str, parameters: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in parameters.items() if value is not None)})"


def _table(
    caption: str, header: Sequence[str], rows: Sequence[Sequence[Any]], text: int = 1, wide: bool = False
) -> Table:
    caption += f" (the first {_MOST_ROWS} of {len(rows):,})" if len(rows) > _MOST_ROWS else ""
    cells = [[shortened(cell, _LONGEST_CELL) for cell in row] for row in rows[:_MOST_ROWS]]
    return Table(caption, header, cells, text, wide)


def _picture(caption: str, draw: Callable[..., Any], *arguments: Any, **options: Any) -> Picture:
    """As SVG, whose text the browser sets, in any script."""
    file = io.BytesIO()
    with warnings.catch_warnings(), matplotlib.rc_context(_STYLE), off_screen():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(*arguments, **options).get_figure().savefig(file, format="svg", dpi=110, metadata=_NO_METADATA)
    return Picture(f"data:image/svg+xml;base64,{base64.b64encode(file.getvalue()).decode()}", caption)
