"""Time each analysis, plot and the report beside the fit, at a million observations, and print a Markdown table."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from data import Job, matrix, store
from matplotlib import pyplot

import bigpca
from bigpca import analysis, plot
from bigpca.steps import Log1p, Normalize

JOBS = {"Dense": Job(1_000_000, 200, 20), "Sparse": Job(1_000_000, 1_000, 50, counts=True)}


def best(call: Callable[[], object], repeats: int = 3) -> float:
    def once() -> float:
        start = time.perf_counter()
        if hasattr(outcome := call(), "figure"):
            outcome.figure.canvas.draw()
            pyplot.close(outcome.figure)
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def measure(job: Job, folder: Path) -> dict[str, float]:
    store(matrix(job), "counts.zarr" if job.counts else "zstd.zarr", path := folder / "x.zarr")
    fit = partial(bigpca.pca, path, job.components, steps=[Normalize(), Log1p()] if job.counts else [], scale=True)
    rng, result = np.random.default_rng(0), fit()
    batch = np.array([f"batch {number}" for number in range(12)], object)[rng.integers(12, size=job.rows)]
    result = result.assign_coords(batch=("observation", batch), dose=("observation", rng.random(job.rows)))
    model, found = analysis.regress(result, "dose"), analysis.outliers(result, path)

    def choose(method: str) -> None:
        try:
            analysis.choose_components(result, method, path, permutations=5)
        except bigpca.BigPCAError as error:  # The work is the same where it asks for more components.
            assert "may keep more" in str(error)

    calls = {
        "`pca`": fit,
        "`covariance`": partial(bigpca.covariance, path),
        "`outliers`": partial(analysis.outliers, result, path),
        "`cos2` of observations": partial(analysis.cos2, result, "observations", path),
        "`supplementary`, with the data": partial(analysis.supplementary, result, ["batch", "dose"], path),
        "`predict`": partial(analysis.predict, model, path),
        "`associations`, a number and 12 levels": partial(analysis.associations, result, ["batch", "dose"]),
        "`regress`": partial(analysis.regress, result, "dose"),
        "`rotate`, all components": partial(analysis.rotate, result, "promax"),
        "`contributions` of observations": partial(analysis.contributions, result, "observations"),
        "`standard_errors`, with autocorrelation": partial(analysis.standard_errors, result, "autocorrelation"),
        "`plot.scores`, coloured": partial(plot.scores, result, color="batch"),
        "`plot.biplot`": partial(plot.biplot, result),
        "`plot.qq`": partial(plot.qq, result),
        "`plot.outliers`": partial(plot.outliers, found),
        "`report`, with the data": partial(bigpca.report, result, folder / "page.html", path, overwrite=True),
    }
    quick = ("summary", "loadings", "correlations", "top_features", "contributions", "cos2", "compression")
    rules = ("marchenko-pastur", "broken-stick", "kaiser", "variance", "reconstruction")
    others = [*(partial(getattr(analysis, name), result) for name in quick), *(partial(choose, r) for r in rules)]
    return {name: best(call) for name, call in calls.items()} | {
        "The slowest of the other analyses": max(map(best, others)),
        '`choose_components`, `"parallel"`, for each of 5 permutations': best(partial(choose, "parallel"), 1) / 5,
    }


def main() -> None:
    pyplot.switch_backend("agg")
    columns = []
    for job in JOBS.values():
        with tempfile.TemporaryDirectory(prefix="bigpca-bench-") as folder:
            columns.append(measure(job, Path(folder)))
    print(f"| Seconds | {' | '.join(JOBS)} |\n|---|---|---|")
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns)} |")


if __name__ == "__main__":
    main()
