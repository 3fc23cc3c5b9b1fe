"""The commands, and their flags."""

import inspect
import warnings
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Context, Exit, Option, Typer

import bigpca
from bigpca.cli import flags, step_flags
from bigpca.cli.clusters import connected
from bigpca.errors import BigPCAError, BigPCAWarning
from bigpca.libraries import importing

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
    report: flags.Report = None,
    overwrite: flags.Overwrite = False,
    array: flags.Array = None,
    header: flags.Header = None,
    row_names: flags.RowNames = None,
    transpose: flags.Transpose = False,
    observation_dim: flags.ObservationDim = None,
    observations: flags.Observations = None,
    features: flags.Features = None,
    metadata: flags.Metadata = None,
    missing: flags.Missing = "raise",
    unstored: flags.Unstored = "zero",
    allow_holes: flags.AllowHoles = False,
    recipe: step_flags.Recipe = None,
    min_counts: step_flags.MinCounts = None,
    max_counts: step_flags.MaxCounts = None,
    min_genes: step_flags.MinGenes = None,
    max_genes: step_flags.MaxGenes = None,
    max_share: step_flags.MaxShare = None,
    pattern: step_flags.Pattern = None,
    min_cells: step_flags.MinCells = None,
    max_cells: step_flags.MaxCells = None,
    min_gene_counts: step_flags.MinGeneCounts = None,
    max_gene_counts: step_flags.MaxGeneCounts = None,
    normalize: step_flags.Normalize = None,
    log1p: step_flags.Log1p = False,
    log_base: step_flags.LogBase = None,
    pseudocount: step_flags.Pseudocount = None,
    select: step_flags.Select = None,
    top: step_flags.Top = None,
    flavor: step_flags.Flavor = None,
    exclude: step_flags.Exclude = None,
    batch: step_flags.Batch = None,
    pearson: step_flags.Pearson = False,
    theta: step_flags.Theta = None,
    residual_clip: step_flags.ResidualClip = None,
    regress_out: step_flags.RegressOut = None,
    keep: step_flags.Keep = None,
    categorical: step_flags.Categorical = None,
    clip: step_flags.Clip = None,
    n_components: flags.Components = None,
    center: flags.Center = True,
    scale: flags.Scale = None,
    binomial: flags.Binomial = False,
    weights: flags.Weights = None,
    feature_weights: flags.FeatureWeights = None,
    ddof: flags.Ddof = 1,
    solver: flags.Solver = "auto",
    tol: flags.Tol = 1e-6,
    seed: flags.Seed = 0,
    scores: flags.Scores = True,
    checkpoint: flags.Checkpoint = None,
    memory: flags.Memory = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    progress: flags.Progress = None,
    storage_options: flags.StorageOptions = None,
) -> None:
    with importing():
        from bigpca.cli.display import print_variances
        from bigpca.fit import fit, make_plan, pca
        from bigpca.options import Options

    planning = context.info_name == "plan"
    given = flags.arguments(context.params, inspect.signature(pca).parameters)
    given |= flags.component_request(n_components) | step_flags.preprocessing(context.params)
    given["scores"] = scores and (planning or out is not None or report is not None)  # Or they would be thrown away.
    options = Options(**given, samples_are_fewer=recipe == "bulk")
    _check_zarr_name(out)
    if report is not None:
        from bigpca.reporting import check_report

        report = report or _page_for(out or "report")
        check_report(report, overwrite, [*data, *filter(None, [out])])
    with connected(workers, scheduler):
        if planning:
            print(make_plan(flags.inputs(data), options))
            return
        print_variances(result := fit(flags.inputs(data), options))
        print(f"Wrote {out}" if out else "Nothing was saved. Add -o OUT.zarr to keep the components and scores.")
        if report is not None:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BigPCAWarning)  # The fit has said all there is to say of this data.
                bigpca.report(result, report, flags.inputs(data), overwrite=overwrite, **options.reading())
            print(f"Wrote {report}")


@app.command()
def project(
    context: Context,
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
    metadata: flags.Metadata = None,
    allow_holes: flags.AllowHoles = False,
    absent: flags.Absent = "raise",
    missing: flags.Missing = None,
    memory: flags.Memory = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    progress: flags.Progress = None,
    storage_options: flags.StorageOptions = None,
) -> None:
    """Give the observations of INPUT scores on the components of RESULT. Features are matched by name."""
    from bigpca.cli import tables

    given = flags.arguments(context.params, inspect.signature(bigpca.project).parameters)
    fitted = bigpca.open_result(result, storage_options=given["storage_options"])
    as_table = Path(out).suffix.lower() in tables.WRITERS
    given.update(transpose=transpose or None, out=None if as_table else out)
    read = [result, *data, *filter(None, [metadata])]
    if as_table:
        tables.check_target(out, overwrite, read)
    with connected(workers, scheduler):
        scores = bigpca.project(fitted, flags.inputs(data), **given)
        if as_table:
            tables.write(tables.by_component(scores), out, overwrite, read)
    print(f"Wrote {_shape(scores)} scores to {out}")


@app.command()
def export(
    result: flags.Result,
    out: Annotated[str, Option("--out", "-o", help="A .csv, .tsv or .parquet file.")],
    table: Annotated[Literal["scores", "components", "variances"], Option(help="What to write.")] = "scores",
    overwrite: flags.Overwrite = False,
    storage_options: flags.StorageOptions = None,
) -> None:
    """Write the scores, components or variances of RESULT as a table, with their labels."""
    from bigpca.cli import tables

    tables.write(
        tables.frames(bigpca.open_result(result, storage_options=flags.storage(storage_options)), table),
        out,
        overwrite,
        [result],
    )
    print(f"Wrote the {table} to {out}")


@app.command()
def report(
    result: flags.Result,
    out: Annotated[str | None, Option("--out", "-o", help="An .html file; by default named after RESULT.")] = None,
    data: Annotated[
        list[str] | None, Option(metavar="INPUT", help="What was fitted, to show its outliers. Repeat it for several.")
    ] = None,
    title: Annotated[str | None, Option(help="The page's heading; by default its file's name.")] = None,
    overwrite: flags.Overwrite = False,
    header: flags.Header = None,
    row_names: flags.RowNames = None,
    metadata: flags.Metadata = None,
    allow_holes: flags.AllowHoles = False,
    memory: flags.Memory = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    progress: flags.Progress = None,
    storage_options: flags.StorageOptions = None,
) -> None:
    """Write one HTML page of plots and tables about RESULT. It works offline."""
    from bigpca.reporting import check_report

    storage, out = flags.storage(storage_options), out or _page_for(result)
    check_report(out, overwrite, [result, *(data or ())])
    reading = {"header": header, "row_names": row_names, "metadata": metadata, "allow_holes": allow_holes}
    with connected(workers, scheduler):
        bigpca.report(
            bigpca.open_result(result, storage_options=storage),
            out,
            flags.inputs(data) if data else None,
            title=title,
            overwrite=overwrite,
            **reading,
            memory=memory,
            progress=flags.shown(progress),
            storage_options=storage,
        )
    print(f"Wrote {out}")


@app.command()
def reconstruct(
    result: flags.Result,
    out: Annotated[str, Option("--out", "-o", help="A new Zarr store.")],
    n_components: Annotated[int | None, Option("--n-components", "-k", help="Use only the first so many.")] = None,
    memory: flags.Memory = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    progress: flags.Progress = None,
    storage_options: flags.StorageOptions = None,
) -> None:
    """Rebuild the data from RESULT, as it entered centring, and say how much smaller and how close RESULT is."""
    from bigpca.cli.display import print_compression
    from bigpca.paths import as_path, check_apart, resolved

    _check_zarr_name(out)
    storage = flags.storage(storage_options)
    fitted = bigpca.open_result(result, storage_options=storage)
    check_apart(resolved(as_path(out, storage)), [result], "result")
    rebuilt = bigpca.reconstruct(fitted, n_components=n_components).astype(fitted.scores.dtype)
    with connected(workers, scheduler):
        bigpca.convert(rebuilt, out, memory=memory, progress=flags.shown(progress), storage_options=storage)
    print(f"Wrote {_shape(rebuilt)} values to {out}")
    print_compression(fitted.isel(component=slice(n_components)))


@app.command()
def demo(
    folder: Annotated[Path | None, Option(help="Keep the data and the result in this new folder.")] = None,
    report: Annotated[Path | None, Option(help="Write the report here, in place of any earlier one.")] = None,
    cells: Annotated[int, Option(min=1000, help="How many cells to simulate.")] = 150_000,
) -> None:
    """Simulate gene expression with planted groups, fit it in less memory than it takes, and find the groups."""
    from bigpca.cli.demo import run_demo

    run_demo(folder, report, cells, flags.shown(None))


def _check_zarr_name(out: str | None) -> None:
    if out is not None and Path(out).suffix.lower() in (".csv", ".tsv", ".parquet", ".nc", ".h5", ".npy", ".zip"):
        raise BigPCAError(
            f"The output is a Zarr folder, not a file like {out}. Give -o NAME.zarr; export makes tables of a result."
        )


def _shape(array: Any) -> str:
    return " x ".join(f"{length:,}" for length in array.shape)


def _page_for(result: str) -> str:
    """Beside a local result, and in the working folder for a URL."""
    path = Path(result.rstrip("/").rpartition("/")[2] if "://" in result else result)
    return str((path if path.name not in ("", "..") else path.resolve()).with_suffix(".html"))
