"""Real files as they come, against missMDA, eofs, PLINK and prcomp."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bigpca
from bigpca.steps import Log, TopVariable
from tests.test_real_analyses import expected


def assert_columns(ours, theirs, **tolerances):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert_allclose(ours * np.sign((ours * theirs).sum(axis=0)), theirs, **tolerances)


@pytest.mark.parametrize("name", ["orange", "airquality"])
@pytest.mark.parametrize("kind", ["scaled", "unscaled"])
def test_missmda(name, kind, real_data):
    r = expected(real_data, f"imputepca_{name}")
    table = pd.read_csv(real_data / r["data"]).iloc[:, : r["shape"][1]]
    filled, cells = bigpca.impute(table, 2, scale=kind == "scaled").values, r["missing_cells"]
    assert_allclose(filled[cells["row"], cells["column"]], r[f"regularized_{kind}"]["imputed"], rtol=1e-5, atol=1e-5)


def test_eofs(real_data):
    r, result = (
        expected(real_data, "eofs_sst"),
        bigpca.pca(real_data / "climate/sst_ndjfm_anom.nc", 10, feature_weights="coslat"),
    )
    assert_allclose(result.explained_variance, r["eigenvalues"])
    assert_allclose(result.explained_variance_ratio, r["variance_fraction"])
    assert_columns(result.scores[:, 0], r["pc1"])
    for point in r["eof1_points"]:
        at = {"component": 1, "latitude": point["latitude"], "longitude": point["longitude"]}
        found = result.components, bigpca.analysis.correlations(result), bigpca.analysis.loadings(result) * result.scale
        assert_columns([part.sel(at) for part in found], [point[key] for key in ("eof", "correlation", "covariance")])


def test_plink(real_data):
    r = expected(real_data, "plink_hapmap")
    result = bigpca.pca(real_data / r["data"], 10, scale="binomial", missing="mean")
    assert_allclose(result.explained_variance * 956 / 14079, r["meanimpute"]["eigenvalues"], rtol=1e-5)
    vectors = (result.scores / result.singular_values).sel(observation=r["meanimpute"]["eigenvectors"]["rows"])
    assert_columns(vectors, r["meanimpute"]["eigenvectors"]["values"], atol=1e-5)


@pytest.mark.parametrize(("name", "other"), [("featurecounts", ""), ("geo", ""), ("gct", ""), ("gct", "_crlf")])
def test_prcomp(name, other, real_data):
    r = expected(real_data, f"prcomp_{name}_top500")
    steps = [*[Log(2, 1)] * (name != "geo"), TopVariable(500)]
    result = bigpca.pca(real_data / r["data"].replace(".gct", f"{other}.gct"), 5, steps=steps)
    assert_allclose(result.explained_variance**0.5, r["sdev"][:5])
    assert_columns(result.scores.sel(observation=r["scores"]["rows"]), r["scores"]["values"], atol=1e-8)
    assert_columns(result.components.sel(feature=r["rotation"]["rows"]).T, r["rotation"]["values"], atol=1e-8)
    assert name != "geo" or result.title[0] == "A375 cells 24h Control rep1"


RATINGS = "Rotten.Tomatoes.%,Metacritic.%,Average.critics.%,Rotten.Tomatoes.Audience.%,Metacritic.Audience.%"
FLAGS = {
    "films_all.csv": f"--features {RATINGS} --missing drop",
    "airquality.csv": "--missing mean",
    "orange.csv": "--missing impute -k 2",
    "airway_rawcounts.csv": "--transpose",
    "HM3_thinned_autosomal_overlap.bed": "--scale binomial --missing mean -k 5",
    "multiple_genomes.h5": "--array hg19_chr21",
    "pbmc3k_raw.h5ad": "-k 5",
}
NO_MATRIX = ("metadata", "relationships", ".bim", ".fam", "barcodes", "genes.tsv", "features.tsv", "v0.11.4", ".md")


@pytest.mark.filterwarnings("ignore")
def test_every_file_is_fitted_or_refused_with_a_message(real_data, run):
    paths = [path for path in sorted(real_data.rglob("*")) if path.is_file() and path.parent.name != "expected"]
    assert len(paths) > 30
    for path in paths:
        refused = any(word in str(path.relative_to(real_data)) for word in NO_MATRIX)
        printed = run(f"fit {path} {FLAGS.get(path.name, '')}", 2 * refused)
        assert printed.err.splitlines()[-1].startswith("error: ") if refused else "PC1" in printed.out
