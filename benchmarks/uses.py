"""What is done with a result: projecting, writing, analysing and plotting, with a peer or a floor for each."""

import io
import shutil
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.stats
import xarray as xr
import zarr
from matplotlib import pyplot
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from statsmodels.multivariate.factor_rotation import rotate_factors

import bigpca
from benchmarks import peers
from benchmarks.fits import COUNT
from bigpca import analysis, plot
from bigpca.cli import main


class Use(NamedTuple):
    """``command`` and ``estimator`` do the same through those interfaces. One that ``reads`` can use a cluster."""

    name: str
    function: Callable[[], object]
    peer_name: str
    peer: Callable[[], object]
    reads: bool = False
    command: Callable[[], list[Any]] | None = None
    estimator: Callable[[], object] | None = None


def _drawn(draw: Callable[[Any], object]) -> Callable[[], None]:
    def call() -> None:
        figure, axes = pyplot.subplots()
        draw(axes)
        figure.canvas.draw()
        pyplot.close(figure)

    return call


def _quietly(arguments: list[Any]) -> None:
    try:
        with redirect_stdout(io.StringIO()):
            main(list(map(str, arguments)))
    except SystemExit as ending:
        if ending.code:
            raise


def _chosen(result: xr.Dataset, method: str, path: Path) -> None:
    try:
        analysis.choose_components(result, method, path, permutations=3)
    except bigpca.BigPCAError as error:  # The work is the same where it asks for more components.
        assert "more" in str(error)


def uses(path: Path, folder: Path) -> list[Use]:
    """Of the matrix in a Zarr store."""
    array, rng, saved = zarr.open_array(path, mode="r"), np.random.default_rng(0), folder / "result.zarr"
    n, dose = array.shape[0], rng.random(array.shape[0])
    batch = np.array([f"batch {number}" for number in range(12)], object)[rng.integers(12, size=n)]
    result = bigpca.pca(path, COUNT).assign_coords(batch=("observation", batch), dose=("observation", dose))
    bigpca.save(result, saved, overwrite=True)
    scores, vectors, theirs, ours = result.scores.values, result.components.values.T, PCA(COUNT), bigpca.PCA(COUNT)
    theirs.fit(array[:]), ours.fit(path)
    model, found, square = analysis.regress(result, "dose"), analysis.outliers(result, path), bigpca.covariance(path)

    def new(name: str) -> Path:
        shutil.rmtree(out := folder / name, ignore_errors=True)
        out.unlink(missing_ok=True)
        return out

    def floor() -> None:
        peers.decode(path)
        peers.multiply(array.shape, COUNT, array.dtype, cross=False)

    def reading(name: str, function: Callable[[], object]) -> Use:
        return Use(name, function, "floor", floor, reads=True)

    def exporting(suffix: str, write: Callable[[pd.DataFrame, Path], object]) -> Use:
        def command() -> list[Any]:
            return ["export", saved, "-o", new(f"scores{suffix}")]

        def peer() -> None:
            table = xr.open_zarr(saved).scores.to_pandas().rename(columns=str)
            write(table.assign(batch=batch, dose=dose), new(f"scores{suffix}"))

        return Use(f"`export`, {suffix}", lambda: _quietly(command()), "pandas", peer, command=command)

    def shuffled() -> None:
        values = array[:]
        for _ in range(3):
            PCA(COUNT).fit(rng.permuted(values, axis=0))

    def tested() -> None:
        codes = pd.factorize(batch)[0]
        scipy.stats.f_oneway(*(scores[codes == code] for code in range(12)))
        scipy.stats.pearsonr(scores, dose[:, None])

    quick = [
        "summary",
        "loadings",
        "correlations",
        "top_features",
        "contributions",
        "cos2",
        "compression",
        "standard_errors",
    ]
    rules = ["marchenko-pastur", "broken-stick", "kaiser", "variance", "reconstruction"]
    points, bars = (
        _drawn(lambda ax: ax.scatter(*scores[:, :2].T, 4, dose)),
        _drawn(lambda ax: ax.bar(range(20), vectors[:20, 0])),
    )
    plots = {
        "scores": (lambda ax: plot.scores(result, color="batch", ax=ax), points),
        "biplot": (lambda ax: plot.biplot(result, ax=ax), points),
        "qq": (lambda ax: plot.qq(result, ax=ax), points),
        "outliers": (lambda ax: plot.outliers(found, ax=ax), points),
        "scree": (lambda ax: plot.scree(result, ax=ax), bars),
        "loadings": (lambda ax: plot.loadings(result, ax=ax), bars),
        "correlation_circle": (lambda ax: plot.correlation_circle(result, ax=ax), bars),
        "associations": (lambda ax: plot.associations(result, ax=ax), lambda: (tested(), bars())),
    }
    return [
        Use(
            "`project`",
            lambda: bigpca.project(result, path),
            "scikit-learn",
            lambda: theirs.transform(array[:]),
            True,
            lambda: ["project", saved, path, "-o", new("new.zarr")],
            lambda: ours.transform(path),
        ),
        Use(
            "`reconstruct`, to Zarr",
            lambda: bigpca.convert(bigpca.reconstruct(result).astype("f4"), new("x.zarr")),
            "scikit-learn",
            lambda: zarr.save(new("x.zarr"), theirs.inverse_transform(scores)),
            True,
            lambda: ["reconstruct", saved, "-o", new("x.zarr")],
            lambda: zarr.save(new("x.zarr"), ours.inverse_transform(scores)),
        ),
        Use(
            "`convert`",
            lambda: bigpca.convert(path, new("x.zarr")),
            "Zarr",
            lambda: zarr.save(new("x.zarr"), array[:]),
            True,
        ),
        Use("`save`", lambda: bigpca.save(result, new("x.zarr")), "xarray", lambda: result.to_zarr(new("x.zarr"))),
        exporting(".csv", pd.DataFrame.to_csv),
        exporting(".parquet", pd.DataFrame.to_parquet),
        Use("`covariance`", lambda: bigpca.covariance(path), "NumPy", lambda: np.cov(array[:].T), True),
        Use(
            "`from_covariance`",
            lambda: bigpca.from_covariance(square),
            "SciPy",
            lambda: scipy.linalg.eigh(square.values),
        ),
        Use("`spectral`", lambda: analysis.spectral(square), "SciPy", lambda: scipy.linalg.eigh(square.values)),
        reading("`moments`", lambda: bigpca.moments(path)),
        reading("`outliers`", lambda: analysis.outliers(result, path)),
        reading("`cos2` of observations", lambda: analysis.cos2(result, "observations", path)),
        reading("`supplementary`", lambda: analysis.supplementary(result, ["batch", "dose"], path)),
        reading("`predict`", lambda: analysis.predict(model, path)),
        Use("`parallel`, 3 permutations", lambda: _chosen(result, "parallel", path), "scikit-learn", shuffled, True),
        Use("`associations`", lambda: analysis.associations(result, ["batch", "dose"]), "SciPy", tested),
        Use(
            "`regress`",
            lambda: analysis.regress(result, "dose"),
            "scikit-learn",
            lambda: LinearRegression().fit(scores, dose),
        ),
        Use(
            "`rotate`",
            lambda: analysis.rotate(result),
            "statsmodels",
            lambda: scores @ rotate_factors(vectors, "varimax")[1],
        ),
        Use(
            "8 tables of a result",
            lambda: [getattr(analysis, name)(result) for name in quick],
            "floor",
            lambda: scores.T @ scores,
        ),
        Use("5 rules for the count", lambda: [_chosen(result, rule, path) for rule in rules], "floor", floor),
        *(Use(f"`plot.{name}`", _drawn(draw), "matplotlib", peer) for name, (draw, peer) in plots.items()),
        Use(
            "`report`",
            lambda: bigpca.report(result, new("x.html"), path),
            "floor",
            lambda: [floor(), *(peer() for _, peer in plots.values())],
            True,
            lambda: ["report", saved, "-o", new("x.html"), "--data", path],
        ),
    ]
