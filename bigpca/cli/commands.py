"""The commands, and their flags."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Context, Exit, Option, Typer

import bigpca
from bigpca.cli import flags
from bigpca.cli.clusters import connected
from bigpca.errors import BigPCAError

app = Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(bigpca.__version__)
        raise Exit


@app.callback()
def _top(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Exact, labelled principal component analysis for matrices that do not fit in memory."""


@app.command("plan", help="Say how `fit` would run with the same flags: solver, reads of the data, peak memory.")
@app.command("fit", help="Find the principal components of INPUT, and print their variances.")
def fit_or_plan(
    context: Context,
    data: flags.Input,
    out: Annotated[str | None, Option("--out", "-o", help="Write the result to this Zarr store.")] = None,
    overwrite: flags.Overwrite = False,
    array: flags.Array = None,
    header: flags.Header = None,
    row_names: flags.RowNames = None,
    transpose: flags.Transpose = False,
    observation_dim: flags.ObservationDim = None,
    observations: flags.Observations = None,
    features: flags.Features = None,
    n_components: flags.Components = None,
    center: flags.Center = True,
    scale: flags.Scale = False,
    ddof: flags.Ddof = 1,
    solver: flags.Solver = "auto",
    tol: flags.Tol = 1e-6,
    scores: flags.Scores = True,
    memory: flags.Memory = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    progress: flags.Progress = None,
) -> None:
    from bigpca.cli.display import print_variances
    from bigpca.fit import fit, make_plan
    from bigpca.options import Options

    planning = context.info_name == "plan"
    request: dict[str, Any] = flags.component_request(n_components)
    options = Options(
        **request,
        center=center,
        scale=scale,
        ddof=ddof,
        observation_dim=flags.dimension(observation_dim),
        transpose=transpose,
        array=array,
        header=header,
        row_names=row_names,
        observations=flags.subset(observations),
        features=flags.subset(features),
        solver=solver,
        tol=tol,
        memory=memory,
        scores=scores and (planning or out is not None),  # With nowhere to put them, they would be thrown away.
        out=out,
        overwrite=overwrite,
        progress=_shown(progress),
    )
    if out is not None and Path(out).suffix.lower() in (".csv", ".tsv", ".parquet", ".nc", ".h5", ".npy", ".zip"):
        raise BigPCAError(
            f"A result is a Zarr folder, not a file like {out}. Write one with -o NAME.zarr, then run export."
        )
    with connected(workers, scheduler):
        if planning:
            print(make_plan(data, options))
        else:
            print_variances(fit(data, options))
            print(f"Wrote {out}" if out else "Nothing was saved. Add -o OUT.zarr to keep the components and scores.")


@app.command()
def project(
    result: flags.Result,
    data: flags.Input,
    out: Annotated[str, Option("--out", "-o", help="A Zarr store, or a .csv, .tsv or .parquet file.")],
    overwrite: flags.Overwrite = False,
    array: flags.Array = None,
    header: flags.Header = None,
    row_names: flags.RowNames = None,
    transpose: flags.Transpose = False,
    observation_dim: flags.ObservationDim = None,
    observations: flags.Observations = None,
    memory: flags.Memory = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    progress: flags.Progress = None,
) -> None:
    """Give the observations of INPUT scores on the components of RESULT. Features are matched by name."""
    from bigpca.cli import tables

    fitted, as_table = bigpca.open_result(result), Path(out).suffix.lower() in tables.WRITERS
    if as_table:
        tables.check_target(out, overwrite, [result, data])
    with connected(workers, scheduler):
        scores = bigpca.project(
            fitted,
            data,
            observation_dim=flags.dimension(observation_dim),
            transpose=transpose or None,
            array=array,
            header=header,
            row_names=row_names,
            observations=flags.subset(observations),
            memory=memory,
            out=None if as_table else out,
            overwrite=overwrite,
            progress=_shown(progress),
        )
        if as_table:
            tables.write(tables.by_component(scores), out, overwrite, [result, data])
    print(f"Wrote {scores.shape[0]:,} x {scores.shape[1]} scores to {out}")


@app.command()
def export(
    result: flags.Result,
    out: Annotated[str, Option("--out", "-o", help="A .csv, .tsv or .parquet file.")],
    table: Annotated[Literal["scores", "components", "variances"], Option(help="What to write.")] = "scores",
    overwrite: flags.Overwrite = False,
) -> None:
    """Write the scores, components or variances of RESULT as a table, with their labels."""
    from bigpca.cli import tables

    tables.write(tables.frames(bigpca.open_result(result), table), out, overwrite, [result])
    print(f"Wrote the {table} to {out}")


@app.command()
def demo(
    folder: Annotated[Path | None, Option(help="Keep the data and the result in this new folder.")] = None,
    cells: Annotated[int, Option(min=1000, help="How many cells to simulate.")] = 150_000,
) -> None:
    """Simulate gene expression with planted groups, fit it in less memory than it takes, and find the groups."""
    from bigpca.cli.demo import run_demo

    run_demo(folder, cells, _shown(None))


def _shown(progress: bool | None) -> bool:
    return sys.stderr.isatty() if progress is None else progress
