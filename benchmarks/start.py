"""Whole processes, on a table of 2,000 rows and 30 columns."""

from functools import partial

from benchmarks.data import Spec
from benchmarks.forms import stored
from benchmarks.harness import Settings, best, heading, python, row


def run(settings: Settings) -> None:
    path, out = stored(Spec("dense", 2000, 30, settings.seed), "CSV", settings.folder), settings.folder / "out"
    script = (
        f"import pandas, sklearn.decomposition as d; s = d.PCA().fit_transform(pandas.read_csv('{path}', index_col=0))"
    )
    commands = {
        "`import bigpca`": ["-c", "import bigpca"],
        "`bigpca --help`": ["-m", "bigpca", "--help"],
        "`bigpca fit --help`": ["-m", "bigpca", "fit", "--help"],
        "`bigpca fit`": ["-m", "bigpca", "fit", path],
        "`bigpca.pca` in a script": ["-c", f"import bigpca; bigpca.pca('{path}')"],
        "pandas and scikit-learn in a script": ["-c", script],
        "`bigpca fit -o`": ["-m", "bigpca", "fit", path, "-o", f"{out}.zarr", "--overwrite"],
        "That script, writing its scores": ["-c", f"{script}; pandas.DataFrame(s).to_csv('{out}.csv')"],
    }
    heading("Process", "Seconds")
    for name, arguments in commands.items():
        if settings.wants(name):
            row(name, best(partial(python, *arguments), 2 * settings.repeats))
