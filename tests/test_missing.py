import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, BigPCAWarning, analysis
from bigpca.passes import filling
from bigpca.steps import Log1p, TopVariable
from tests.oracle import assert_pca, counts, variances
from tests.test_survival import workers

CONTAINERS = [np.asarray, sp.csr_array, sp.csc_array, pd.DataFrame, lambda x: da.from_array(x, (13, 7))]


def gappy(n, p, share=0.15, rank=2, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, rank)) @ rng.normal(size=(rank, p)) + 0.3 * rng.normal(size=(n, p)) + rng.normal(0, 9, p)
    return np.where(rng.random((n, p)) < share, np.nan, x)


def iterated(x, k, scale):
    """The plain algorithm: fill, decompose, shrink, and again."""
    (n, p), gaps = x.shape, np.isnan(x)
    filled = np.where(gaps, np.nanmean(x, axis=0), x)
    for _ in range(600):
        mean, deviation = filled.mean(axis=0), filled.std(axis=0) if scale else 1
        left, values, right = np.linalg.svd((filled - mean) / deviation, full_matrices=False)
        noise = min(values[k] ** 2, n * p / min(p, n - 1) * (values[k:] ** 2).sum() / ((n - 1 - k) * (p - k)))
        filled = np.where(gaps, left[:, :k] * (values[:k] - noise / values[:k]) @ right[:k] * deviation + mean, x)
    return filled


def stored(x):
    return sp.coo_array((x[known := ~np.isnan(x)], np.nonzero(known)), x.shape)


@settings(max_examples=60)
@given(
    st.integers(15, 60),
    st.integers(15, 60),
    st.sampled_from(CONTAINERS),
    st.sampled_from(["drop", "drop_features", "mean"]),
    st.sampled_from(["f4", "f8"]),
)
@pytest.mark.filterwarnings("ignore:.*had gaps")
def test_dropping_and_filling(tiny_tiles, n, p, container, missing, dtype):
    x, rng = counts(n, p), np.random.default_rng(n * p)
    x[rng.integers(n, size=6), rng.integers(p, size=6)] = x[:, 2] = np.nan
    result, used = bigpca.pca(container(x.astype(dtype)), 3, missing=missing), np.delete(x, 2, axis=1)
    gaps = np.isnan(used)
    expected = {"drop": used[~gaps.any(axis=1)], "drop_features": used[:, ~gaps.any(axis=0)]}
    expected = expected.get(missing, np.where(gaps, np.nanmean(used, axis=0), used))
    assert_allclose(result.explained_variance, variances(expected)[:3], rtol=1e-6)
    assert result.scores.shape == (len(expected), 3) and result.center.count() == expected.shape[1]
    assert_allclose(bigpca.project(result, container(x)), result.scores, atol=1e-4)


def test_dropping_says_how_many_and_refuses_to_leave_almost_nothing():
    table = pd.DataFrame(gappy(100, 6, 0.05), columns=list("abcdef"))
    with pytest.warns(BigPCAWarning, match=f"{100 - len(table.dropna())} of 100 observations had gaps"):
        assert_array_equal(bigpca.pca(table, missing="drop").observation, table.dropna().index)
    with pytest.raises(BigPCAError, match=r"Only \d of 100 .* most gaps are in 'c'"):
        bigpca.pca(table.assign(c=table.c[:5]), missing="drop")
    with pytest.raises(BigPCAError, match="Only 0 of 6 features"):
        bigpca.pca(table, missing="drop_features")
    with pytest.raises(BigPCAError, match='missing="drop"'):
        bigpca.pca(table)


@pytest.mark.parametrize("missing", ["mean", "impute"])
@pytest.mark.parametrize("container", [np.asarray, sp.csc_array])
def test_a_constant_feature_with_gaps_stays_constant(missing, container):
    x = gappy(70, 6)
    x[:, 0] = np.where(np.isnan(x[:, 0]), np.nan, 0.1)
    with pytest.warns(BigPCAWarning, match="1 constant feature"):
        assert_allclose(bigpca.pca(container(x), 2, scale=True, missing=missing).total_variance, 5)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(("shape", "scale"), [((60, 12), False), ((60, 12), True), ((14, 40), True)])
def test_imputing_reaches_the_fixed_point_of_the_plain_algorithm(container, shape, scale, tiny_tiles):
    x = gappy(*shape)
    result, expected = bigpca.pca(container(x), 2, scale=scale, missing="impute"), iterated(x, 2, scale)
    filled = bigpca.impute(result, container(x))
    assert filled.chunks and (filled.values == x)[~np.isnan(x)].all()
    assert_allclose(filled, expected, atol=2e-5)
    assert_pca(result, filled.values, scale=scale)
    assert_allclose(bigpca.project(result, x[3]), result.scores[3:4], atol=1e-9)


@pytest.mark.parametrize("solver", ["gram", "tsqr", "krylov"])
def test_imputing_with_every_solver_from_a_copy_on_disk(solver, via_scratch):
    x = gappy(90, 40)
    assert_allclose(bigpca.impute(x, 2, solver=solver), iterated(x, 2, False), atol=2e-5)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}, {"weights": np.arange(300) % 3 + 1}])
def test_unstored_entries_can_be_unknown(form, options, tiny_tiles, monkeypatch, tmp_path):
    x = gappy(300, 40, 0.6)
    x[5], x[:, 7], x[9, :3] = np.nan, np.nan, 0
    dense = bigpca.pca(x, 3 - options.get("center", 1), missing="impute", **options)
    with monkeypatch.context() as patch:
        patch.delattr(filling, "dense_tiles")
        bigpca.pca(
            stored(x).asformat(form),
            dense.sizes["component"],
            missing="impute",
            unstored="missing",
            out=tmp_path / "r",
            **options,
        )
    result = bigpca.open_result(tmp_path / "r")
    for name in ("explained_variance", "total_variance", "components", "scores", "center", "scale"):
        assert_allclose(result[name], dense[name], rtol=1e-4, atol=2e-4 * float(abs(dense[name]).max()))
    assert_allclose(bigpca.project(result, stored(x).tocsr()), result.scores, atol=1e-8)


def test_a_low_rank_matrix_is_recovered_from_three_percent_of_it(rng):
    truth = rng.normal(size=(4000, 3)) @ rng.normal(size=(3, 500)) + rng.normal(0, 3, 500)
    seen = np.where(rng.random(truth.shape) < 0.03, truth + 0.3 * rng.normal(size=truth.shape), np.nan)
    assert ((bigpca.impute(stored(seen).tocsr(), 3, unstored="missing") - truth) ** 2).mean() < 0.05


def test_a_field_with_land_and_clouds(rng):
    truth = 280 + (rng.normal(size=(50, 2)) @ rng.normal(size=(2, 30))).reshape(50, 5, 6)
    cube = xr.DataArray(truth, dims=("time", "lat", "lon")).where(lambda c: c.lon > 0)
    cloudy = cube.where(rng.random(cube.shape) > 0.05)
    xr.testing.assert_allclose(
        bigpca.impute(cloudy.T, 2, observation_dim="time").transpose(*cube.dims), cube, rtol=1e-7
    )


@pytest.mark.parametrize("missing", ["mean", "impute"])
def test_gaps_are_filled_before_the_steps_and_again_after_saving(missing, tmp_path):
    table = pd.DataFrame(gappy(80, 12) + 50).add_prefix("g").assign(empty=np.nan)
    steps = [Log1p(), TopVariable(6)]
    bigpca.pca(table, 2, steps=steps, missing=missing, out=tmp_path / "pcs.zarr")
    result, filled = bigpca.open_result(tmp_path / "pcs.zarr"), bigpca.impute(table, 2, missing=missing)
    assert_allclose(result.scores, bigpca.pca(filled.compute(), 2, steps=steps).scores, atol=1e-7)
    assert_allclose(bigpca.project(result, table.iloc[:, ::-1]), result.scores, atol=1e-12)
    assert analysis.outliers(result, table).t2.notnull().all()
    with pytest.raises(BigPCAError, match="missing"):
        bigpca.project(result, table, missing="raise")


def test_a_fit_of_complete_data_projects_data_with_gaps():
    whole, new = gappy(500, 10, 0), gappy(500, 10, 0)[:50]
    result, gaps = bigpca.pca(whole, 2), np.eye(50, 10, dtype=bool)
    holed, exact = np.where(gaps, np.nan, new), bigpca.project(result, new)
    assert_allclose(
        bigpca.project(result, holed, missing="mean"), bigpca.project(result, np.where(gaps, whole.mean(0), new))
    )
    assert abs(bigpca.project(result, holed, missing="impute") - exact).max() < 0.6
    with pytest.warns(BigPCAWarning, match="10 of 50"):
        assert_allclose(bigpca.project(result, holed, missing="drop"), exact[10:])
    with pytest.raises(BigPCAError, match="Fit with missing='mean'"):
        bigpca.project(bigpca.pca(whole + 99, steps=[Log1p()]), holed, missing="mean")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "zero"}, "not valid"),
        ({"missing": "impute", "n_components": None}, "count from 1 to 5"),
        ({"missing": "impute", "n_components": 6}, "count from 1 to 5"),
        ({"unstored": "missing"}, "together with"),
        ({"missing": "impute", "unstored": "missing"}, "sparse matrix"),
        ({"missing": "mean", "data": np.full((4, 3), np.nan)}, "Every value"),
        ({"missing": "mean", "data": np.array([[1, np.nan], [np.inf, 2], [3, 4]])}, "1 infinite value"),
        (
            {"missing": "impute", "n_components": 1, "data": np.where(np.eye(9, 6, 5), np.inf, gappy(9, 6))},
            "1 infinite value",
        ),
    ],
)
def test_refusals(options, message):
    with pytest.raises(BigPCAError, match=message):
        bigpca.pca(**{"data": gappy(20, 6), "n_components": 2} | options)


@pytest.mark.filterwarnings("ignore:.*had gaps")
def test_on_a_cluster_with_a_plan_and_a_checkpoint(tmp_path):
    zarr.create_array(path := tmp_path / "x.zarr", data=(x := gappy(1200, 20, 0.02)), chunks=(100, 20))
    calls = [(path, {"missing": missing, "weights": np.arange(1200) + 1}) for missing in ("drop", "mean", "impute")]
    calls += [(stored(x).tocsr(), {"missing": "impute", "unstored": "missing"})]
    threaded = [bigpca.pca(data, 2, checkpoint=tmp_path / "progress", **options) for data, options in calls]
    with workers():
        for (data, options), expected in zip(calls, threaded, strict=True):
            assert "gaps" in str(bigpca.plan(data, 2, **options))
            assert_allclose(bigpca.pca(data, 2, **options).scores, expected.scores, atol=1e-5)
        assert_allclose(bigpca.impute(path, 2), iterated(x, 2, False), atol=2e-5)


@pytest.mark.parametrize("missing", ["mean", "drop"])
def test_a_copy_for_the_census_never_crowds_out_the_fit(missing, tmp_path):
    data = zarr.create_array(tmp_path / "x.zarr", shape=(3000, 700), chunks=(100, 700), dtype="f8")
    with pytest.raises(bigpca.errors.BudgetError) as refusal:
        bigpca.plan(data, 400, missing=missing, scores=False, memory="20MB")
    assert bigpca.plan(data, 400, missing=missing, scores=False, memory=refusal.value.needed).reads > 1
