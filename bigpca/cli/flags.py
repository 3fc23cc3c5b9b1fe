"""The flags that several commands share."""

import json
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from bigpca.errors import BigPCAError

_INPUT, _ANALYSIS, _RUNNING = "Input", "Analysis", "Running"
_SUBSET = "Names with commas between them, @FILE with one name on each line, or the name of a True/False annotation."
_FORMATS = "Zarr, AnnData, 10x, Matrix Market, netCDF, HDF5, .npy, CSV, TSV, Excel, Parquet, GCT, GEO or PLINK."

Input = Annotated[list[str], Argument(metavar="INPUT...", help=f"{_FORMATS} Several are stacked by feature name.")]
Result = Annotated[str, Argument(metavar="RESULT", help="A result that `bigpca fit` wrote.")]
Report = Annotated[
    str | None,
    Option(metavar="[FILE.html]", help="Also write a page of plots and tables; by default named after --out."),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result, table or report.")]

Array = Annotated[
    str | None,
    Option(
        help="Which array, if there are several: a layer, a sheet, or variables such as u,v.", rich_help_panel=_INPUT
    ),
]
Header = Annotated[
    bool | None, Option(help="Whether a table's first row is names, if in doubt.", rich_help_panel=_INPUT)
]
RowNames = Annotated[
    bool | None, Option(help="Whether its first column is names, if in doubt.", rich_help_panel=_INPUT)
]
Transpose = Annotated[bool, Option("--transpose", help="Rows are features, such as genes.", rich_help_panel=_INPUT)]
ObservationDim = Annotated[
    str | None,
    Option(
        help="The observations' dimension, by name or number, or names such as member,time; by default the first.",
        rich_help_panel=_INPUT,
    ),
]
Observations = Annotated[str | None, Option(help=f"Use only these. {_SUBSET}", rich_help_panel=_INPUT)]
Features = Annotated[str | None, Option(help="Use only these, given like --observations.", rich_help_panel=_INPUT)]
Metadata = Annotated[
    str | None,
    Option(help="A sample sheet, as CSV, TSV or Excel, to join to the observations by name.", rich_help_panel=_INPUT),
]
AllowHoles = Annotated[
    bool, Option("--allow-holes", help="Read every absent Zarr chunk as the fill value.", rich_help_panel=_INPUT)
]
Absent = Annotated[
    str, Option(help="For features that the input lacks: raise, mean, zero or lstsq.", rich_help_panel=_INPUT)
]

Components = Annotated[
    str | None,
    Option(
        "--n-components",
        "-k",
        help="A count, a share of the variance such as 0.9, or 'all'. By default 50, or all if there are fewer.",
        rich_help_panel=_ANALYSIS,
    ),
]
Center = Annotated[bool, Option(help="Subtract each feature's mean.", rich_help_panel=_ANALYSIS)]
Scale = Annotated[
    bool | None,
    Option(
        help="Divide each feature by its standard deviation. For genotypes: --scale binomial.",
        rich_help_panel=_ANALYSIS,
    ),
]
Binomial = Annotated[bool, Option("--scale-binomial", hidden=True)]
Weights = Annotated[str | None, Option(help="An annotation that weighs the observations.", rich_help_panel=_ANALYSIS)]
FeatureWeights = Annotated[
    str | None, Option(help="coslat, or an annotation that weighs the features.", rich_help_panel=_ANALYSIS)
]
Missing = Annotated[
    str | None, Option(help="For gaps: raise, drop, drop_features, mean or impute.", rich_help_panel=_INPUT)
]
Unstored = Annotated[
    str, Option(help="A sparse matrix's other entries: zero, or missing with --missing impute.", rich_help_panel=_INPUT)
]
Ddof = Annotated[float, Option(help="Variances divide by n - ddof.", rich_help_panel=_ANALYSIS)]
Solver = Annotated[str, Option(help="auto, gram, tsqr or krylov.", rich_help_panel=_ANALYSIS)]
Tol = Annotated[float, Option(help="Relative error allowed in each variance.", rich_help_panel=_ANALYSIS)]
Seed = Annotated[int, Option(help="For the vectors that krylov starts from.", rich_help_panel=_ANALYSIS)]
Scores = Annotated[bool, Option(help="Compute the scores.", rich_help_panel=_ANALYSIS)]

Memory = Annotated[
    str | None,
    Option(
        help="Most to add to each process, such as 4GB; by default half of what there is.", rich_help_panel=_RUNNING
    ),
]
Workers = Annotated[int | None, Option(min=1, help="Start this many worker processes here.", rich_help_panel=_RUNNING)]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Use the Dask scheduler at this address, or in this scheduler file.",
        rich_help_panel=_RUNNING,
    ),
]
Checkpoint = Annotated[
    str | None, Option(help="Save progress in this folder, and resume from it.", rich_help_panel=_RUNNING)
]
StorageOptions = Annotated[
    str | None,
    Option(metavar="FILE", help="A JSON file of settings for the file system behind URLs.", rich_help_panel=_RUNNING),
]
Progress = Annotated[
    bool | None, Option(help="Show progress bars; by default on a terminal.", rich_help_panel=_RUNNING)
]


def arguments(given: Mapping[str, Any], taken: Collection[str]) -> dict[str, Any]:
    """The flags that a function takes under the same name, as it takes them."""
    readers: dict[str, Callable[[Any], Any]] = {
        "array": several,
        "observation_dim": dimension,
        "observations": subset,
        "features": subset,
        "missing": lambda text: text and text.replace("-", "_"),
        "progress": shown,
        "storage_options": storage,
    }
    wanted = (name for name in taken if name in given and name not in ("data", "result"))
    return {name: readers[name](given[name]) if name in readers else given[name] for name in wanted}


def shown(progress: bool | None) -> bool:
    return sys.stderr.isatty() if progress is None else progress


def component_request(text: str | None) -> dict[str, int | float | None]:
    if text is None:
        return {"n_components": None, "at_most": 50}
    try:
        return {"n_components": None if text.lower() == "all" else int(text) if text.isdigit() else float(text)}
    except ValueError as error:
        raise BigPCAError(
            f"-k {text} is not valid. Give a count, a share of the variance such as 0.9, or 'all'."
        ) from error


def dimension(text: str | None) -> Any:
    return int(text) if text is not None and text.removeprefix("-").isdigit() else several(text)


def several(text: str | None) -> Any:
    return names(text) if text is not None and "," in text else text


def storage(name: str | None) -> dict[str, Any] | None:
    """From a file, because other users can read a command line."""
    try:
        return None if name is None else json.loads(Path(name).read_bytes())
    except (OSError, ValueError):
        raise BigPCAError("Cannot read --storage-options. Give the name of a file that holds a JSON object.") from None


def inputs(paths: list[str]) -> str | list[str]:
    return paths[0] if len(paths) == 1 else paths


def subset(text: str | None) -> str | list[str] | None:
    return names(text) if text is not None and (text.startswith("@") or "," in text) else text


def names(text: str | None) -> list[str] | None:
    if text is None:
        return None
    try:
        listed = Path(text[1:]).read_text("utf-8-sig").splitlines() if text.startswith("@") else text.split(",")
    except (OSError, UnicodeDecodeError) as error:
        raise BigPCAError(
            f"Cannot read the names in {text[1:]}: {error}. Give a UTF-8 file with one on each line."
        ) from error
    return [name.strip() for name in listed if name.strip()]
