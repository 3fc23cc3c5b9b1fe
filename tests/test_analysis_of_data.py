"""Analyses that judge components or read the data again: counts, outliers and shuffles."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import scipy.stats
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, analysis
from bigpca.analysis import choosing, monitoring
from bigpca.blocks.shuffling import shuffled
from bigpca.blocks.sparse import Sparse
from bigpca.steps import FilterCells, Log1p, Normalize, PearsonResiduals, TopVariable
from bigpca.stores.zarr_files import ChunkFiles
from tests.oracle import counts, standardised
from tests.test_survival import workers

CONTAINERS = [np.asarray, sp.csr_array, sp.csc_array, pd.DataFrame, lambda x: da.from_array(x, (13, 7))]


def planted(n, p, variances, seed=0):
    rng = np.random.default_rng(seed)
    directions = np.linalg.qr(rng.normal(size=(p, len(variances))))[0]
    return rng.normal(size=(n, len(variances))) * np.sqrt(variances) @ directions.T + rng.normal(size=(n, p))


@settings(max_examples=40)
@given(
    st.integers(12, 90),
    st.integers(5, 50),
    st.sampled_from(CONTAINERS),
    st.sampled_from(["f4", "f8", "i4"]),
    st.booleans(),
    st.booleans(),
)
def test_distances_equal_their_definitions(tiny_tiles, n, p, container, dtype, center, scale):
    x = counts(n, p) + np.eye(p)[np.arange(n) % p] + np.eye(n)[:, np.arange(p) % n]
    x[:, 1] += 10**5 * center
    result = bigpca.pca(container(x.astype(dtype)), 3, center=center, scale=scale)
    z, v, variances = standardised(x, center, scale), result.components.values, result.explained_variance.values
    found, scores = analysis.outliers(result, container(x.astype(dtype)), 0.2), z @ v.T
    parts = {"t2": z * (scores / variances @ v), "q": (z - scores @ v) ** 2}
    for name, values in parts.items():
        assert_allclose(found[name], values.sum(axis=1), rtol=1e-7)
        rows = found[f"{name}_flagged"].values
        assert set(rows) == set(np.flatnonzero(found[name] > found[f"{name}_limit"]))
        shares = values[rows] / values[rows].sum(axis=1, keepdims=True)
        assert_allclose(found[f"{name}_driver_shares"], -np.sort(-shares)[:, :5], atol=1e-7)
        assert_allclose(
            np.take_along_axis(shares, found[f"{name}_drivers"].values, 1), -np.sort(-shares)[:, :5], atol=1e-7
        )
    cosines = analysis.cos2(result, "observations", container(x.astype(dtype)))
    assert_allclose(cosines, scores**2 / (z**2).sum(axis=1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_tiny_residual_keeps_its_digits(container, rng):
    x = planted(200, 10, [1e14, 1e13])
    left, singular, _ = np.linalg.svd(standardised(x), full_matrices=False)
    assert_allclose(
        analysis.outliers(bigpca.pca(x, 2), container(x)).q, ((left * singular)[:, 2:] ** 2).sum(axis=1), rtol=1e-6
    )


@pytest.mark.parametrize("fitted", [3, None])
@pytest.mark.parametrize("left", [[], [8, 4]], ids=["noise", "structure"])
def test_the_limits_flag_their_share_of_normal_data(fitted, left):
    x = planted(40_000, 30, [90, 60, 40, *left])
    result = bigpca.pca(x[:20_000], fitted)
    for part in (x[:20_000], x[20_000:]):
        found = analysis.outliers(result, part, 0.05, n_components=3)
        assert_allclose([found.t2_flag.mean(), found.q_flag.mean()], 0.05, rtol=0.25)
    if not left:
        assert_allclose(analysis.outliers(result, x[0], 0.05, n_components=3).q_limit, found.q_limit, rtol=0.03)


def test_the_limits_of_t2_are_the_textbooks():
    x = planted(20, 6, [9, 5])
    result = bigpca.pca(x, 2)
    assert_allclose(analysis.outliers(result, x).t2_limit, 19**2 / 20 * scipy.stats.beta.isf(0.01, 1, 8.5))
    assert_allclose(analysis.outliers(result, x + 1).t2_limit, 2 * 399 / (20 * 18) * scipy.stats.f.isf(0.01, 2, 18))


def test_drivers_are_named_in_any_order_and_the_worst_come_first(tiny_tiles, monkeypatch):
    monkeypatch.setattr(monitoring, "_MOST_EXPLAINED", 3)
    table = pd.DataFrame(planted(300, 12, [50, 30]), [f"s{i}" for i in range(300)], list("abcdefghijkl"))
    result, new = bigpca.pca(table, 2), table.iloc[:, ::-1].copy()
    for size, (row, column) in enumerate([("s7", "c"), ("s299", "k"), ("s100", "a"), ("s8", "e")]):
        new.loc[row, column] += 20 * 2**size
    found = analysis.outliers(result, new, metadata=pd.DataFrame({"q": 1}, table.index))
    assert found.q_drivers[:, 0].to_pandas().to_dict() == {"s8": "e", "s100": "a", "s299": "k"}
    assert found.outlier.sel(observation="s7") and (found.q_ == 1).all()
    with pytest.raises(BigPCAError, match="observation s9, feature b"):
        analysis.outliers(result, new.assign(b=new.b.drop("s9")))


def test_a_field_with_land(rng):
    cube = xr.DataArray(planted(100, 12, [40]).reshape(-1, 3, 4), {"lat": [7, 8, 9]}, ("time", "lat", "lon"))
    cube[:, 0, 0] = np.nan
    result = bigpca.pca(cube, 4)
    assert analysis.choose_components(result, "parallel", cube, permutations=3) == 1
    cube[5, 1, 2] += 30
    assert analysis.outliers(result, cube.transpose("lon", "time", "lat")).q_drivers[0, 0] == "lat=8, lon=2"


@pytest.mark.parametrize("method", ["marchenko-pastur", "parallel", "reconstruction"])
@pytest.mark.parametrize(("n", "p"), [(600, 60), (60, 600)])
@pytest.mark.parametrize("scale", [False, True])
def test_planted_components_are_counted(method, n, p, scale):
    x = planted(n, p, np.array([30, 25, 20, 15]) * max(1, p / n))
    if method != "reconstruction" or n > p:  # With few observations, each one more component seems to predict.
        assert analysis.choose_components(bigpca.pca(x, 12, scale=scale), method, x, permutations=5) == 4


@pytest.mark.parametrize("seed", range(5))
def test_noise_has_no_components_and_strong_ones_hide_no_weak_one(seed):
    rng = np.random.default_rng(seed)
    assert analysis.choose_components(bigpca.pca(rng.normal(size=(200, 80)) * rng.lognormal(0, 0.5, 80), 5)) == 0
    assert analysis.choose_components(bigpca.pca(planted(1000, 100, [1000, 500, 100, 20, 10], seed), 10)) == 5


def test_rules_on_known_variances():
    result = bigpca.from_covariance(np.diag([5, 2.7, 1.1, 0.7, 0.5]))
    choose = analysis.choose_components
    assert [choose(result, "variance", share=share) for share in (0.5, 0.77, 0.771, 0.99)] == [1, 2, 3, 5]
    assert (choose(result, "kaiser"), choose(result, "broken-stick")) == (2, 2)
    assert choose(result.sel(component=[1, 2]), "variance", share=0.77) == 2
    for method in ("kaiser", "broken-stick", "variance"):
        with pytest.raises(BigPCAError, match="may keep more"):
            choose(result.sel(component=[1, 2]), method)
    for arguments, message in (
        ((result, "elbow"), "not valid"),
        ((result, "parallel"), "data="),
        ((result,), "n_observations"),
    ):
        with pytest.raises(BigPCAError, match=message):
            choose(*arguments)


def test_reconstruction_is_the_best_prediction_of_each_feature_from_the_others():
    for seed in range(4):
        z = standardised(planted(200, 9, [9, 4, 2, 1], seed), scale=True)
        vectors, errors = np.linalg.svd(z)[2].T, []
        for count in range(1, 9):
            basis, others = vectors[:, :count], ~np.eye(9, dtype=bool)
            guesses = [basis[j] @ np.linalg.lstsq(basis[others[j]], z[:, others[j]].T)[0] for j in range(9)]
            errors.append(((z - np.transpose(guesses)) ** 2).sum())
        assert analysis.choose_components(bigpca.pca(z), "reconstruction") == np.argmin(errors) + 1


def test_a_shuffle_keeps_the_values_and_favours_no_place(rng):
    seeds, lines = rng.integers(2**64, size=6000, dtype=np.uint64), np.tile([3.0, 0, 0, 1, 0], (6000, 1))
    for mixed in (shuffled(lines, seeds), shuffled(Sparse.from_dense(lines), seeds).dense()):
        assert_array_equal(np.sort(mixed), np.sort(lines))
        _, seen = np.unique(mixed, axis=0, return_counts=True)
        assert len(seen) == 20 and scipy.stats.chisquare(seen).pvalue > 0.001
    assert_array_equal(shuffled(lines[9:12], seeds[9:12]), shuffled(lines, seeds)[9:12])


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "steps", [[FilterCells(min_counts=25), Normalize(), Log1p(), TopVariable(30)], [PearsonResiduals()]]
)
def test_shuffled_variances_are_those_of_numpys_shuffle(container, steps, via_scratch, rng):
    """The cells are in order of depth, which a shuffle within blocks would keep."""
    x = counts(400, 40)
    x = x[np.argsort(x.sum(axis=1))][:, x.any(axis=0)]
    result = bigpca.pca(container(x), steps=steps, scale=True, clip=5)
    z = (bigpca.reconstruct(result).values - result.center.values) / result.scale.values
    nulls = [np.linalg.eigvalsh(np.cov(rng.permuted(z, axis=0).T))[::-1][:4] for _ in range(100)]
    found = choosing._shuffled(result.isel(component=slice(4)), container(x), 3, 0, {})
    assert_allclose(found, np.quantile(nulls, 0.8, axis=0), rtol=0.08)
    assert not list(via_scratch.iterdir())


def test_other_data_is_not_taken_for_the_fitted():
    x = planted(50, 5, [9])
    with pytest.raises(BigPCAError, match="data that was fitted"):
        analysis.choose_components(bigpca.pca(x), "parallel", x[:40])


def test_the_data_is_read_once(tmp_path, monkeypatch):
    zarr.create_array(path := tmp_path / "x.zarr", data=planted(2000, 20, [30]), chunks=(100, 20))
    result, reads, stream = bigpca.pca(path, 3), [], ChunkFiles._stream
    monkeypatch.setattr(ChunkFiles, "_stream", lambda self, key: reads.append(key) or stream(self, key))
    for call in (
        analysis.outliers,
        lambda r, d: bigpca.covariance(d),
        lambda r, d: analysis.choose_components(r, "parallel", d),
    ):
        reads.clear()
        call(result, path)
        assert len(reads) == 20


def test_on_a_cluster(tmp_path):
    x = counts(3000, 60)
    zarr.create_array(path := tmp_path / "x.zarr", data=x, chunks=(200, 60))
    groups = {"depth": x.sum(axis=1), "half": np.where(x[:, 0] > 0, "a", "b")}
    result = bigpca.pca(path, 8, steps=[Log1p()], out=tmp_path / "pcs.zarr")

    def analyses():
        model = analysis.regress(result, groups["depth"])
        return [
            bigpca.correlation(path),
            analysis.outliers(result, path),
            analysis.cos2(result, "observations", path),
            analysis.supplementary(result, groups, path),
            analysis.predict(model, path),
            xr.DataArray(analysis.choose_components(result, "parallel", path, permutations=2)),
        ]

    threaded = analyses()
    with workers():
        for ours, theirs in zip(analyses(), threaded, strict=True):
            xr.testing.assert_allclose(ours, theirs)


def test_many_faults_do_not_hide_each_other():
    x = planted(5000, 50, [50, 40, 30])
    x[4000:4250, 7] += 12
    assert analysis.outliers(bigpca.pca(x[:4000], 3), x[4000:]).q_flag[:250].all()


def test_a_fault_shows_beside_a_huge_component(rng):
    x = rng.normal(size=(2000, 8)) * [1e6, *[1] * 7]
    result = bigpca.pca(x, 1)
    x[5, 3] += 9
    found = analysis.outliers(result, x)
    assert found.q_flag[5] and found.q_flag.mean() < 0.02


@pytest.mark.parametrize(("n", "fitted"), [(1000, 30), (100, 3), (100, None)])
def test_new_observations_are_not_flagged_for_being_new(n, fitted):
    x = planted(n + 2000, 400, [300, 200, 100])
    found = analysis.outliers(bigpca.pca(x[:n], fitted), x[n:], 0.05, n_components=fitted or 3)
    assert (0.025 if fitted else 0) <= found.q_flag.mean() < 0.09


def test_a_loud_feature_hides_nothing(rng):
    x = np.column_stack([planted(500, 40, [130, 100]), rng.normal(0, 30, 500)])
    assert analysis.choose_components(bigpca.pca(x, 10)) == 3
    assert analysis.choose_components(bigpca.pca(rng.normal(size=(500, 4)) * [30, 1, 1, 1])) == 1


def test_the_limits_allow_for_unequal_weights(rng):
    x, weights = planted(3000, 300, [300, 200]), np.tile([1, 1, 1, 1, 20], 60)
    result, n = bigpca.pca(x[:300], 2, weights=weights, ddof=0), weights.sum() ** 2 / (weights @ weights)
    found = analysis.outliers(result, x[300:], 0.05)
    assert_allclose(found.t2_limit, 2 * (n + 1) / (n - 2) * scipy.stats.f.isf(0.05, 2, n - 2))
    assert 0.025 < found.q_flag.mean() < 0.09
    with pytest.raises(BigPCAError, match="all of 2 observations are equally far out, which is as many as the weights"):
        analysis.outliers(bigpca.pca(x[:300], 2, weights=[1e4] * 2 + [1] * 298), x[:300])
