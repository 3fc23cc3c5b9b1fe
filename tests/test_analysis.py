"""Analyses of a result alone, against their definitions."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, analysis
from bigpca.steps import Log1p, Normalize, TopVariable
from tests.oracle import counts, standardised


@pytest.fixture
def table(rng):
    values = rng.normal(size=(80, 6)) @ rng.normal(size=(6, 6)) * [1, 2, 30, 1, 5, 1] + 40
    return pd.DataFrame(values, [f"s{i}" for i in range(80)], list("abcdef"))


@pytest.fixture
def sheet(table, rng):
    columns = {
        "dose": table.c + rng.normal(0, 50, 80),
        "site": rng.choice(["x", "y", "z"], 80),
        "lane": np.arange(80) % 4,
    }
    sheet = pd.DataFrame(columns, table.index).assign(day=pd.date_range("2001", periods=80), same=1, code=table.index)
    sheet.iloc[:5, 0], sheet.iloc[3:9, 1] = np.nan, None
    return sheet


def correlations_with(scores, x):
    return np.corrcoef(scores.T, np.asarray(x).T)[: scores.shape[1], scores.shape[1] :]


@pytest.mark.parametrize("options", [{}, {"scale": True, "ddof": 0}, {"scale": True, "clip": 1.5}])
def test_features_and_observations(options, table):
    whole, part = bigpca.pca(table, **options), bigpca.pca(table, 2, **options)
    x = bigpca.reconstruct(whole).values
    assert_allclose(analysis.correlations(part), correlations_with(part.scores, x))
    assert_allclose(analysis.cos2(whole).sum("component"), 1)
    for side, dim in (("features", "feature"), ("observations", "observation")):
        assert_allclose(analysis.contributions(part, side).sum(dim), 100)
    lengths = (((x - x.mean(axis=0)) / part.scale.values) ** 2).sum(axis=1)
    assert_allclose(analysis.cos2(part, "observations", table), part.scores**2 / lengths[:, None])
    assert_allclose(analysis.cos2(whole, "observations")[:, :2], part.scores**2 / lengths[:, None])
    missed, row = bigpca.reconstruct(part).values - x, analysis.compression(part).loc[2]
    assert_allclose(row.rms_error, (missed**2).mean() ** 0.5)
    assert_allclose(row.relative_error, (((missed / part.scale.values) ** 2).sum() / lengths.sum()) ** 0.5)
    assert_allclose(
        row.ratio, x.nbytes / sum(part[name].nbytes for name in ("scores", "components", "center", "scale"))
    )
    assert_allclose(analysis.split(whole, "s3").sum("component") + whole.center, x[3])
    xr.testing.assert_allclose(analysis.split(part, table.loc["s3"]), analysis.split(part, "s3"))


def test_top_features(table, rng):
    result = bigpca.pca(table, 3).assign_coords(loading=("feature", list("uvwxyz")))
    top, loadings = analysis.top_features(result, 2, [3, 1]), analysis.loadings(result).sel(component=3).to_pandas()
    assert top.index.tolist() == [(3, 1), (3, 2), (1, 1), (1, 2)]
    assert top.loc[3].feature.tolist() == loadings.abs().nlargest(2).index.tolist()
    assert_allclose(top.loc[3].loading, loadings[top.loc[3].feature])
    assert top.loading_.loc[1, 1] == "w" and (analysis.top_features(result, sign="negative").loading < 0).all()
    cube = xr.DataArray(rng.normal(size=(30, 3, 4)), {"lat": [7, 8, 9]}, ("time", "lat", "lon"))
    cube[:, 1, 2] *= 50
    cube[:, 0, 0] = np.nan
    top = analysis.top_features(bigpca.pca(cube, 2).sel(component=1), 99)
    assert (len(top), top.lat.iloc[0], top.lon.iloc[0]) == (11, 8, 2)


def test_standard_errors_match_the_spread_of_repeated_series(rng):
    from scipy.signal import lfilter

    series = lfilter([1], [1, -0.8], rng.normal(size=(2000, 600)), axis=0)
    result = bigpca.pca(series[:, :2] * [3, 1])
    found = analysis.standard_errors(result, "autocorrelation") / result.explained_variance
    assert_allclose(found, series.var(axis=0).std() / series.var(axis=0).mean(), rtol=0.15)
    assert analysis.standard_errors(bigpca.from_covariance(np.diag([9, 4, 3.9])), 100).separated.values.tolist() == [
        1,
        0,
        0,
    ]


@pytest.mark.parametrize("lazy", [False, True])
def test_associations(lazy, table, sheet, tiny_tiles):
    result = bigpca.pca(table, 3, metadata=sheet, center=lazy)
    found = analysis.associations(result.chunk(observation=17) if lazy else result, categorical="lane")
    assert found.covariate.values.tolist() == ["dose", "site", "lane", "day"] and found.n.values.tolist() == [
        75,
        74,
        80,
        80,
    ]
    for number, scores in result.scores.to_pandas().items():
        entry, line = found.sel(component=number), scipy.stats.linregress(sheet.dose[5:], scores[5:])
        assert_allclose(
            [entry.correlation[0], entry.r2[0], entry.p_value[0]], [line.rvalue, line.rvalue**2, line.pvalue]
        )
        for row, name in ((1, "site"), (2, "lane")):
            assert_allclose(
                entry.p_value[row], scipy.stats.f_oneway(*(g for _, g in scores.groupby(sheet[name]))).pvalue
            )
    p = np.sort(found.p_value, axis=None)
    assert_allclose(
        np.sort(found.p_adjusted, axis=None), np.minimum.accumulate((p * 12 / np.arange(1, 13))[::-1])[::-1]
    )


def test_covariates_in_every_form(table, sheet, tmp_path):
    result, pair = bigpca.pca(table, 2), sheet[["dose", "site"]]
    expected = analysis.associations(bigpca.pca(table, 2, metadata=pair))
    pair[::-1].to_csv(tmp_path / "sheet.csv", sep=";")
    by_position = {name: column.to_numpy() for name, column in pair.items()}
    for given_as in (
        pair[::-1],
        pair[::-1].reset_index(),
        tmp_path / "sheet.csv",
        by_position,
        pd.DataFrame(by_position),
    ):
        xr.testing.assert_allclose(analysis.associations(result, given_as), expected)
    assert_allclose(analysis.associations(result, pair.dose[::-1]).r2, expected.r2[:1])
    for wrong, message in (
        (pair[1:], "no row for"),
        ("dose", "needs the annotation"),
        ([1, 2], "shape"),
        (None, "no annot"),
    ):
        with pytest.raises(BigPCAError, match=message):
            analysis.associations(result, wrong)
    assert analysis.associations(result, sheet[["same"]].assign(one="x")).r2.isnull().all()


def criterion(loadings):
    return (loadings**2).var(axis=0).sum()


@pytest.mark.parametrize("method", ["varimax", "promax"])
def test_a_rotated_result_is_a_result(method, tmp_path):
    x, steps = counts(300, 40), [Normalize(), Log1p(), TopVariable(25)]
    result = bigpca.pca(x, 6, steps=steps, scale=True)
    bigpca.save(analysis.rotate(result, method, 4, normalize=False), tmp_path / "rotated.zarr")
    rotated, first = bigpca.open_result(tmp_path / "rotated.zarr").load(), result.sel(component=[1, 2, 3, 4])
    assert_allclose(bigpca.project(rotated, x), rotated.scores, atol=1e-10)
    assert_allclose(bigpca.project(rotated.sel(component=2), x)[:, 0], rotated.scores[:, 1], atol=1e-10)
    assert_allclose(bigpca.reconstruct(rotated), bigpca.reconstruct(first))
    assert_allclose(rotated.scores.var("observation", ddof=1), rotated.explained_variance)
    assert_allclose(np.corrcoef(rotated.scores.T), rotated.component_correlation, atol=1e-12)
    assert_allclose(
        analysis.loadings(first).values.T @ rotated.rotation.values, analysis.loadings(rotated).T, atol=1e-12
    )
    entered = np.log1p(x / x.sum(axis=1, keepdims=True) * np.median(x.sum(axis=1)))[:, rotated.feature.values]
    assert_allclose(analysis.correlations(rotated), correlations_with(rotated.scores, entered), atol=1e-12)
    assert (np.diff(rotated.explained_variance) < 0).all() and rotated.format_version == 3
    if method == "varimax":
        loadings = analysis.loadings(rotated).values.T
        others = [criterion(loadings @ turn) for turn in scipy.stats.ortho_group.rvs(4, 500, 0)]
        assert criterion(loadings) > max(others) and np.allclose(rotated.component_correlation, np.eye(4))
    with pytest.raises(BigPCAError, match="before rotate"):
        analysis.outliers(rotated, x)


def test_promax_equals_rs():
    """From R 4.2.2: promax(varimax(L, eps = 1e-14)$loadings)."""
    matrix = np.eye(5)
    matrix[np.triu_indices(5, 1)] = 0.7, 0.6, 0.2, 0.3, 0.5, 0.1, 0.2, 0.3, 0.3, 0.8
    rotated = analysis.rotate(bigpca.from_covariance(np.maximum(matrix, matrix.T)), "promax", 2)
    expected = [
        [0.901849085, 0.908773955, 0.747831109, -0.068360471, 0.034934251],
        [0.007196530, -0.128449738, 0.148006700, 0.970828488, 0.930807848],
    ]
    assert_allclose(analysis.loadings(rotated), expected, atol=1e-6)
    assert_allclose(rotated.component_correlation[0, 1], 0.2979499, atol=1e-6)


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"center": False}])
def test_regression(options, table, sheet, tmp_path):
    result, known = bigpca.pca(table, metadata=sheet[["dose"]], **options), sheet.dose.notna().to_numpy()
    for count, columns in ((2, result.scores.values[:, :2]), (None, table.values)):
        design = np.column_stack([np.ones(80), columns])
        fitted = design @ np.linalg.lstsq(design[known], sheet.dose[known])[0]
        bigpca.save(analysis.regress(result, "dose", count), tmp_path / "model.zarr", overwrite=True)
        model = bigpca.open_result(tmp_path / "model.zarr")
        assert_allclose(table @ model.coefficients.values + float(model.intercept), fitted)
        assert_allclose(analysis.predict(model, table.iloc[::-1, ::-1]).sel(observation=table.index.to_numpy()), fitted)
        assert_allclose(model.r2[-1], np.corrcoef(fitted[known], sheet.dose[known])[0, 1] ** 2)
    turned = analysis.regress(analysis.rotate(result, n_components=3), sheet.dose[::-1])
    assert_allclose(turned.coefficients, analysis.regress(result, sheet.dose.to_numpy(), 3).coefficients)


def test_prediction_replays_the_steps_and_fills_absent_features():
    table = pd.DataFrame(counts(200, 30)).add_prefix("g")
    result = bigpca.pca(table, 4, steps=[Log1p()], scale=True, clip=2)
    model = analysis.regress(result, 5 + result.scores.values @ [1, -2, 3, 0])
    assert_allclose(analysis.predict(model, table), 5 + result.scores.values @ [1, -2, 3, 0])
    for absent in ("mean", "lstsq"):
        with pytest.warns(bigpca.BigPCAWarning, match="lacks"):
            found, scores = (
                analysis.predict(model, table.iloc[:, 3:], absent),
                bigpca.project(result, table.iloc[:, 3:], absent),
            )
        assert_allclose(found, 5 + scores.values @ [1, -2, 3, 0])


def test_null_components_are_left_out(table):
    table = table.assign(g=table.a + table.b, h=7.0)
    result = bigpca.pca(table)
    assert analysis.rotate(result).sizes["component"] == analysis.regress(result, table.a).sizes["component"] == 6
    assert analysis.associations(result, table.a).r2.isnull().values.tolist() == [[False] * 6 + [True] * 2]
    assert analysis.correlations(result).sel(feature="h").isnull().all()
    assert not analysis.outliers(result, table).q_flag.any()
    assert analysis.outliers(result, table.assign(g=table.g + 1)).q_flag.all()


@settings(max_examples=50)
@given(st.integers(1, 8), st.integers(0, 1000), st.sampled_from(["any", "symmetric", "complex", "rank one", "units"]))
def test_spectral_rebuilds_the_matrix(size, seed, kind):
    a, b = np.random.default_rng(seed).normal(size=(2, size, size))
    units = np.logspace(0, 9, size)
    forms = {"any": a, "symmetric": a + a.T, "complex": a + 1j * b, "rank one": np.outer(np.ones(size), b[0] ** 2)}
    matrix = forms.get(kind, a * units / units[:, None])
    found = analysis.spectral(matrix)
    values, right, left = found.eigenvalues.values, found.right.values, found.left.values
    assert_allclose(right * values @ left, matrix, rtol=1e-6, atol=1e-9)
    assert_allclose(np.linalg.norm(right, axis=0), 1)
    assert (np.diff(np.abs(values)) < 1e-9).all()
    assert_allclose(analysis.split(found, matrix[:, 0]).sum("component"), matrix[:, 0], rtol=1e-6, atol=1e-9)


def test_spectral_examples():
    found = analysis.spectral([[4, -2], [1, 1]])
    assert found.eigenvalues.dtype == np.float64 and "stationary" not in found
    assert_allclose(found.eigenvalues, [3, 2])
    assert_allclose(found.right, [[2 / 5**0.5, 0.5**0.5], [1 / 5**0.5, 0.5**0.5]])
    weather = pd.DataFrame([[0.9, 0.1], [0.5, 0.5]], ["sun", "rain"], ["sun", "rain"])
    for markov in (weather, weather.T):
        found = analysis.spectral(markov)
        assert_allclose([found.eigenvalues[0], *found.stationary.sel(feature=["sun", "rain"])], [1, 5 / 6, 1 / 6])
    assert_allclose(analysis.split(found, pd.Series({"rain": 1, "sun": 0}))[0], found.stationary)
    assert_array_equal(analysis.spectral([[0, 1], [1, 0]]).eigenvalues, [1, -1])
    assert "stationary" not in analysis.spectral(np.eye(2))


@pytest.mark.parametrize("size", [2, 3, 6])
def test_a_defective_matrix_is_refused(size, rng):
    jordan, turn = 2 * np.eye(size) + np.eye(size, k=1), rng.normal(size=(size, size))
    for matrix in (jordan, turn @ jordan @ np.linalg.inv(turn), np.eye(size, k=1)):
        with pytest.raises(BigPCAError, match="cannot be diagonalised"):
            analysis.spectral(matrix)


def test_singular_components_sum_to_the_observation(table):
    parts = analysis.split(bigpca.pca(table, center=False), table.values[0])
    left, singular, right = np.linalg.svd(standardised(table, center=False), full_matrices=False)
    assert_allclose(parts, (left[0] * singular)[:, None] * right, atol=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: analysis.summary(r.scores), "not a bigpca result"),
        (lambda r: analysis.cos2(r, "observations"), "Give data="),
        (lambda r: analysis.contributions(r, "rows"), "one of 'features'"),
        (lambda r: analysis.top_features(r, components=0), "no component 0"),
        (lambda r: analysis.rotate(r, n_components=3), "too many"),
        (lambda r: analysis.rotate(r, "oblimin"), "not valid"),
        (lambda r: analysis.regress(r, ["a"] * 80), "not a number"),
        (lambda r: analysis.regress(r, [1, 2] + [np.nan] * 78), "cannot tell 2 components apart"),
        (lambda r: analysis.predict(r, None), "takes a model"),
        (lambda r: analysis.split(r, "nobody"), "No fitted observation"),
        (lambda r: analysis.standard_errors(r, 0), "not valid"),
        (lambda r: analysis.standard_errors(bigpca.from_covariance(np.eye(2))), "n_observations="),
        (lambda r: analysis.correlations(bigpca.pca(np.eye(3), center=False)), "center=False"),
        (lambda r: analysis.spectral(np.broadcast_to(0, (10**5, 10**5))), "up to 5,000"),
    ],
)
def test_refusals(call, message, table):
    with pytest.raises(BigPCAError, match=message):
        call(bigpca.pca(table, 2))


def test_labels_are_matched_whenever_there_are_any(rng):
    frame = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abcde"))
    for fitted, y in ((frame.sort_values("b"), frame.a), (frame, frame.a[::-1]), (frame.drop([3, 9]), frame.a)):
        assert_allclose(analysis.regress(bigpca.pca(fitted), y).r2[-1], 1)
    with pytest.raises(BigPCAError, match="shape"):
        analysis.regress(bigpca.pca(frame.values).isel(observation=slice(3, 99)), frame.a)


@pytest.mark.parametrize(
    ("names", "keys", "message"),
    [
        (range(101, 113), np.arange(101.0, 113), None),
        (range(101, 113), [*range(101, 112), 999], "no row for"),
        (list("abcdefghijkl"), list("abcdefghijkk"), "several different rows"),
        (
            pd.date_range("2001", periods=12, freq="MS"),
            pd.date_range("2001-01-15", periods=12, freq="30D"),
            "No column",
        ),
        (pd.MultiIndex.from_product([["x", "y"], range(6)], names=["site", "key"]), [*range(6)] * 2, None),
    ],
)
def test_a_sheet_with_imperfect_names_never_goes_by_position(names, keys, message, rng):
    result = bigpca.pca(pd.DataFrame(rng.normal(size=(12, 8)), names))
    sheet = pd.DataFrame({"site": ["x"] * 6 + ["y"] * 6, "key": keys, "first": result.scores.values[:, 0]})
    with pytest.raises(BigPCAError, match=message) if message else nullcontext():
        found = analysis.associations(result, sheet.sample(frac=1, random_state=1, ignore_index=True))
        assert_allclose(found.r2.sel(covariate="first")[0], 1)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_time_in_any_calendar_is_a_number(calendar, rng):
    time = xr.date_range("1990", periods=50, freq="YS", calendar=calendar, use_cftime=calendar != "standard")
    result = bigpca.pca(xr.DataArray(rng.normal(size=(50, 4)).cumsum(axis=0), {"time": time}, ("time", "site")))
    expected = correlations_with(result.scores, np.arange(50)).T
    assert_allclose(analysis.associations(result).correlation, expected, atol=1e-4)
    assert_allclose(analysis.associations(result, np.arange(50) * 1e170).correlation, expected)


def test_small_components_beside_a_large_mean_are_not_null(rng):
    x = rng.normal([101_325, 288, 0.008, 4e-4, 2e7], [500, 8, 0.002, 1e-5, 0], (5000, 5)).astype("f4")
    assert_allclose(analysis.regress(bigpca.pca(x), x[:, 2]).r2, [0, 0, 1, 1], atol=0.01)


def test_parts_of_a_result_are_refused_where_they_would_mislead(table):
    result = bigpca.pca(table)
    assert analysis.standard_errors(result.sel(component=[1, 2])).separated.values.tolist() == [True, False]
    assert_allclose(
        analysis.summary(analysis.rotate(result, "promax", 3)).share.sum(), result.explained_variance_ratio[:3].sum()
    )
    for call, part in (
        (analysis.choose_components, result.isel(feature=slice(3))),
        (lambda r: analysis.standard_errors(r, "autocorrelation"), result.isel(observation=slice(9))),
        (analysis.top_features, result.isel(feature=0)),
        (analysis.compression, result.isel(component=[])),
    ):
        with pytest.raises(BigPCAError, match=r"whole result|Select with a list"):
            call(part)


def test_unequal_weights_do_not_make_chance_significant(rng):
    weights = rng.lognormal(0, 1.2, 200)
    result = bigpca.pca(rng.normal(size=(200, 6)), 3, weights=weights)
    for draw in (lambda: rng.normal(size=200), lambda: rng.choice(list("abc"), 200)):
        found = analysis.associations(result, {str(i): draw() for i in range(300)})
        assert 0.025 < (found.p_value < 0.05).mean() < 0.08
    dose, weights = np.r_[[np.nan] * 50, rng.normal(size=150)], weights[50:]
    covariance = np.cov(dose[50:], result.scores[50:, 0], aweights=weights)
    r2, freedom = covariance[0, 1] ** 2 / covariance.diagonal().prod(), weights.sum() ** 2 / (weights @ weights) - 2
    assert_allclose(
        analysis.associations(result, dose).p_value[0, 0], scipy.stats.f.sf(r2 / (1 - r2) * freedom, 1, freedom)
    )


def test_weights_count_in_a_result_without_scores(rng):
    x, weights = rng.normal(size=(60, 4)), np.repeat([1, 9], 30)
    errors = [analysis.standard_errors(bigpca.pca(x, weights=weights, scores=scores)) for scores in (True, False)]
    assert_allclose(*errors)
    assert bigpca.pca(x, weights=weights, scores=False).effective_size == pytest.approx(300**2 / 2460)


@pytest.mark.parametrize(
    "call",
    [
        lambda r, x: analysis.cos2(r.isel(feature=slice(2)).sel(component=[1, 2]), "observations"),
        lambda r, x: analysis.cos2(r.isel(feature=slice(2)), "observations", x),
        lambda r, x: analysis.regress(r.isel(feature=slice(2)), x.f),
        lambda r, x: analysis.supplementary(r.isel(feature=slice(2)), x.a > 40, x),
        lambda r, x: analysis.contributions(r.isel(observation=slice(5)), "observations"),
    ],
)
def test_a_part_of_a_result_gives_no_wrong_shares_or_coefficients(call, table):
    with pytest.raises(BigPCAError, match="Give the whole result"):
        call(bigpca.pca(table, weights=np.arange(1, 81)), table)


def test_two_components_of_two_selected_features_are_not_all(table):
    part = bigpca.pca(table).isel(feature=slice(2)).sel(component=[1, 2])
    assert "distance" not in analysis.supplementary(part, table.a > 40)


@pytest.mark.parametrize("count", [2, 5])
def test_compression_counts_the_features_that_have_no_weight(count, table):
    result = bigpca.pca(table, count, scale=True, feature_weights=[0, 1, 2, 3, 1, 1])
    missed = bigpca.reconstruct(result).values - table.values
    assert_allclose(analysis.compression(result).rms_error[count], (missed**2).mean() ** 0.5)


def test_observations_on_a_grid_take_maps(rng):
    cube = xr.DataArray(rng.normal(size=(4, 5, 3)), {"lat": [60, 40, 20, 0], "lon": range(5)}, ("lat", "lon", "band"))
    cube[1, 2] = np.nan
    with pytest.warns(bigpca.BigPCAWarning):
        result = bigpca.pca(cube, observation_dim=["lat", "lon"], missing="drop", weights="coslat")
    squares = result.scores**2 * np.cos(np.radians(cube.lat))
    shares = analysis.contributions(result, "observations").unstack().reindex_like(squares).transpose(*squares.dims)
    assert_allclose(shares, 100 * squares / squares.sum(["lat", "lon"]))
    assert_allclose(analysis.regress(result, cube[::-1, :, 0].T).coefficients, [1, 0, 0], atol=1e-12)
    assert_allclose(analysis.associations(result, 2 * cube.lat).r2, analysis.associations(result, "lat").r2)
    with pytest.raises(BigPCAError, match="Give it the result's 'lat', 'lon'"):
        analysis.regress(result, cube[1:, :, 0])
