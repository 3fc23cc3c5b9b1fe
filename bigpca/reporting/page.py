"""Fill the page's template, and write it."""

from collections.abc import Iterable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import xarray as xr

from bigpca.analysis import facts
from bigpca.analysis.covariates import columns_of
from bigpca.errors import BigPCAError
from bigpca.libraries import require
from bigpca.matrix.annotations import as_variable
from bigpca.options import Options
from bigpca.outputs import check_file, replacing
from bigpca.paths import PathLike, as_path, resolved
from bigpca.result import storable_names
from bigpca.version import __version__

MOST_BYTES = 9_500_000


def report(
    result: xr.Dataset,
    out: PathLike,
    data: Any = None,
    *,
    title: str | None = None,
    overwrite: bool = False,
    **reading: Any,
) -> Path:
    """Write a page of plots and tables, under 10 MB at any size, that works offline.

    Parameters
    ----------
    result : xarray.Dataset
    out : path
        A local file whose name ends in ``.html``.
    data : path or array, optional
        What was fitted. With it, the page shows the outliers, unless the result is rotated.
    title : str, optional
        By default, the file's name.
    overwrite : bool
        Replace a file at ``out``.
    **reading
        As in :func:`bigpca.project`. The columns of ``metadata`` are shown too.

    Returns
    -------
    pathlib.Path
        The file. It holds names, annotations and scores of the observations, so share it as you would those.
    """
    options = Options.of_reading(reading)
    result = facts.checked(result)
    result = facts.checked(result, "scores") if "scores" in result else result
    if options.metadata is not None and "scores" in result:
        dim, columns = facts.observation_dim(result), columns_of(result, options.metadata, "metadata=")
        free = storable_names(columns, [*map(str, result.data_vars), *map(str, result.dims)])
        result = result.assign_coords({free[name]: as_variable(dim, column) for name, column in columns.items()})
    check = partial(check_report, out, overwrite, result.encoding.get("inputs", ()))
    with replacing(target := resolved(as_path(out)), check) as path:
        path.write_bytes(_page(result, data, target.stem if title is None else title, reading))
    return target


def check_report(out: PathLike, overwrite: bool, inputs: Iterable[Any]) -> None:
    """Whatever can be refused before the work."""
    for module in ("jinja2", "matplotlib", "plotly"):
        require(module, "plot", "A report")
    if as_path(out).suffix.lower() not in (".html", ".htm"):
        raise BigPCAError(f"A report is an HTML page, and {out} is not named like one. End its name with .html.")
    check_file(resolved(as_path(out)), overwrite, inputs)


def _page(result: xr.Dataset, data: Any, title: str, reading: dict[str, Any]) -> bytes:
    from jinja2 import Environment, PackageLoader
    from plotly.offline import get_plotlyjs

    from bigpca.plot.canvas import shortened
    from bigpca.reporting.explorer import MOST_POINTS, Explorer
    from bigpca.reporting.findings import Findings
    from bigpca.reporting.sections import overview, sections

    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    findings = Findings.of(result, data, reading)
    explorer = Explorer(findings) if "scores" in result else None
    render = partial(
        templates.get_template("page.html").render,
        title=shortened(title, 200),
        version=__version__,
        overview=overview(findings),
        sections=list(sections(findings)),
        scripts=[get_plotlyjs(), files(__package__).joinpath("explorer.js").read_text("utf-8")] if explorer else [],
    )
    count = MOST_POINTS
    while len(page := render(explorer=explorer and explorer.sample(count)).encode()) > MOST_BYTES and count > 1:
        count = count * 2 // 3
    return page
