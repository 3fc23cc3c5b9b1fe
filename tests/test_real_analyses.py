"""Analyses of real files, against FactoMineR, R's varimax, pls and eofs."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigpca
from bigpca import analysis
from bigpca.steps import recipe


def expected(real_data, name):
    return json.loads((real_data / f"expected/{name}.json").read_text())


@pytest.mark.parametrize(("name", "active"), [("", 41), ("_supplementary_rows", 36), ("_row_weights", 41)])
def test_factominer(name, active, real_data):
    r = expected(real_data, f"factominer_decathlon{name}")
    table = pd.read_csv(real_data / r["data"], index_col=0)
    events = table.iloc[:, :10]
    result = bigpca.pca(
        events, 5, scale=True, ddof=0, observations=np.arange(41) < active, weights=r.get("row_weights")
    )
    signs = np.sign((np.array(r["var"]["coord"]["values"]) * result.components.values.T).sum(axis=0))

    def same(ours, theirs, signed=False):
        assert_allclose(ours.transpose(..., "component") * (signs if signed else 1), theirs["values"], atol=1e-9)

    summary = analysis.summary(result).to_numpy()
    assert_allclose(summary ** [2, 1, 1] * [1, 100, 100], r["eig"]["values"][:5])
    same(analysis.loadings(result), r["var"]["coord"], signed=True)
    same(analysis.correlations(result), r["var"]["cor"], signed=True)
    same(analysis.cos2(result), r["var"]["cos2"])
    same(analysis.contributions(result), r["var"]["contrib"])
    same(result.scores, r["ind"]["coord"], signed=True)
    same(analysis.contributions(result, "observations"), r["ind"]["contrib"])
    same(analysis.cos2(result, "observations", events[:active]), r["ind"]["cos2"])
    extra = analysis.supplementary(result, table.iloc[:, 10:], events)
    same(extra.correlation[:2], r["quanti_sup"]["cor"], signed=True)
    same(extra.cos2[:2], r["quanti_sup"]["cos2"])
    same(extra.eta2[2:], r["quali_sup"]["eta2"])
    same(extra.coordinates, r["quali_sup"]["coord"], signed=True)
    same(extra.v_test, r["quali_sup"]["v.test"], signed=True)
    same(extra.level_cos2, r["quali_sup"]["cos2"])
    assert_allclose(extra.distance, r["quali_sup"]["dist"])
    if "ind_sup" in r:
        same(bigpca.project(result, events[active:]), r["ind_sup"]["coord"], signed=True)
        same(analysis.cos2(result, "observations", events[active:]), r["ind_sup"]["cos2"])


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("kind", ["kaiser", "raw"])
def test_varimax(count, kind, real_data):
    r = expected(real_data, "varimax_usarrests")
    rotated = analysis.rotate(
        bigpca.pca(real_data / r["data"], scale=True), "varimax", count, normalize=kind == "kaiser"
    )
    theirs, ours = r[f"k{count}_{kind}_tight"], analysis.loadings(rotated).values.T
    order = np.argsort(theirs["sum_of_squares"])[::-1]
    loadings = np.array(theirs["loadings"]["values"])[:, order]
    assert_allclose(ours * np.sign((ours * loadings).sum(axis=0)), loadings, atol=1e-6)
    assert_allclose(rotated.explained_variance, np.array(theirs["sum_of_squares"])[order], atol=1e-6)


def test_pcr(real_data):
    r = expected(real_data, "pcr_mtcars")
    cars = pd.read_csv(real_data / r["data"], index_col=0)
    mpg = cars.pop("mpg")
    for kind in ("unscaled", "scaled"):
        result, theirs = bigpca.pca(cars, scale=kind == "scaled"), r[kind]
        for column in range(10):
            model = analysis.regress(result, mpg, column + 1)
            ours = [model.intercept, *model.coefficients * result.scale]
            assert_allclose(ours, np.array(theirs["coefficients"]["values"])[:, column], rtol=1e-7)
            assert_allclose(analysis.predict(model, cars[:5]), np.array(theirs["fitted_head"]["values"])[:, column])
        assert_allclose(model.r2, theirs["r2_train"])
    left_out = (
        analysis.predict(analysis.regress(bigpca.pca(cars.drop(car), 3), mpg), cars.loc[car]) for car in cars.index
    )
    assert_allclose(((np.concatenate(list(left_out)) - mpg) ** 2).sum(), r["loo_press"][2])


@pytest.mark.filterwarnings("ignore:Ambiguous reference date")
def test_norths_rule(real_data):
    r = expected(real_data, "eofs_sst")
    sst = xr.load_dataset(real_data / r["data"]).sst.astype("f8")
    result = bigpca.pca(sst * np.cos(np.radians(sst.latitude.astype("f8"))) ** 0.5, 10)
    assert_allclose(analysis.standard_errors(result), r["north_errors"])
    for point in r["eof1_points"]:
        found = analysis.correlations(result).sel(component=1, latitude=point["latitude"], longitude=point["longitude"])
        assert_allclose(abs(found), abs(point["correlation"]))


def test_pbmc(real_data):
    path = real_data / "single-cell/pbmc3k_raw.h5ad"
    result = bigpca.pca(path, 30, **recipe("single-cell"))
    assert 16 <= analysis.choose_components(result) <= 20
    assert 16 <= analysis.choose_components(result, "parallel", path, permutations=3) <= 24
    r2 = analysis.associations(result).r2.to_pandas()
    assert (r2.loc["cell_type", :4] > 0.8).all()
    assert r2.loc["library_size"].idxmax() == 5 and r2.loc["library_size", 5] > 0.5
