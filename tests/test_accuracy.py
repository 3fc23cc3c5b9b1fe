"""The accuracy contract, on the inputs that break other tools."""

import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import solvers
from bigpca.planning import planner
from tests.oracle import assert_pca, variances, with_spectrum

each_solver = pytest.mark.parametrize("solver", ["auto", "gram", "tsqr"])
each_way = pytest.mark.parametrize("shape", [(3000, 40), (40, 3000)], ids=["tall", "wide"])


@each_solver
def test_flat_spectrum(solver, rng):
    x = rng.normal(size=(800, 600))
    assert_pca(bigpca.pca(x, 5, solver=solver), x)


@each_solver
def test_fit_and_projection_agree(solver):
    x = with_spectrum(2000, 600, 1 / np.sqrt(np.arange(1, 601)))
    result = bigpca.pca(lazy := da.from_array(x, chunks=(300, 250)), 5, solver=solver)
    assert_pca(result, x)
    assert_allclose(bigpca.project(result, lazy), result.scores, atol=1e-14)


@each_solver
def test_small_cases_by_hand(solver):
    result = bigpca.pca(np.array([[10, 0], [10, 2], [10, 0], [10, 2]]), solver=solver)
    assert_array_equal(result.components, [[0, 1], [1, 0]])
    assert_allclose(result.explained_variance, [4 / 3, 0])

    result = bigpca.pca(np.array([[1, -1, 1, -1], [100, 100, -100, -100]]).T, scale=True, solver=solver)
    assert_allclose(result.explained_variance, [1, 1])
    assert_allclose(result.explained_variance_ratio, [0.5, 0.5])

    result = bigpca.pca(with_spectrum(9, 4, np.sqrt([32, 16, 8, 8])), 2, solver=solver)
    assert_allclose(result.explained_variance_ratio, [0.5, 0.25])
    assert_allclose(result.total_variance, 8)


@each_solver
@pytest.mark.parametrize(("dtype", "c"), [("f4", 1e6), ("f8", 1e9), ("f8", 1e15)])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_huge_mean_cancels_nothing(solver, dtype, c, rows, tiny_tiles, eager_float32):
    x = np.array([[c + 1, c - 1], [c - 1, c + 1], [c, c]], dtype)
    result = bigpca.pca(da.from_array(x, chunks=(rows, 2)), 1, solver=solver)
    assert_allclose(result.explained_variance, [2], rtol=1e-6)
    assert_allclose(result.components[0], [2**-0.5, -(2**-0.5)], rtol=1e-6)


@each_way
@pytest.mark.parametrize(("decades", "solver"), [(2, "gram"), (6, "tsqr"), (10, "tsqr")])
def test_auto_moves_up_with_the_condition_number(shape, decades, solver):
    exact = np.logspace(0, -decades, 39)
    x = with_spectrum(*shape, exact)
    result = bigpca.pca(x, 39)
    assert result.attrs["solver"] == solver
    error = abs(result.singular_values**2 / exact**2 - 1)
    assert (error <= np.maximum(1e-6, 1e-15 / exact)).all()
    assert (error <= 3 * result.relative_error + 1e-14).all()
    assert_allclose(result.components.values @ result.components.values.T, np.eye(39), atol=1e-12)
    assert_allclose(bigpca.project(result, x), result.scores, atol=1e-13)


def test_halving_spectrum():
    x = with_spectrum(500, 100, 2.0 ** -np.arange(100))
    assert_allclose(bigpca.pca(x, 10).explained_variance, variances(x)[:10], rtol=1e-9)


@each_way
def test_forced_gram_says_when_it_misses(shape):
    x = with_spectrum(*shape, np.logspace(0, -12, 39))
    with pytest.warns(bigpca.BigPCAWarning, match='solver="auto"'):
        result = bigpca.pca(x, 39, solver="gram")
    assert result.attrs["solver"] == "gram"
    assert result.relative_error[-1] == 1
    assert_allclose(result.components.values @ result.components.values.T, np.eye(39), atol=1e-12)


@each_way
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("scores", [True, False])
def test_null_components_do_not_escalate(shape, dtype, scores, rng, eager_float32):
    x = (rng.normal(size=(shape[0], 5)) @ rng.normal(size=(5, shape[1])) + 3).astype(dtype)
    result = bigpca.pca(x, 12, scores=scores)
    assert result.attrs["solver"] == "gram"
    assert (result.relative_error <= 1e-6).all()
    assert_pca(result, x, rtol=1e-6)


@each_way
def test_a_tiny_component_is_not_taken_for_null(shape):
    result = bigpca.pca(with_spectrum(*shape, [1, 0.5, 1e-9]), 5)
    assert_allclose(result.singular_values, [1, 0.5, 1e-9, 0, 0], atol=1e-15)


def test_a_component_at_the_precision_of_the_input_keeps_its_variance(rng):
    x = np.column_stack([rng.normal(size=(1000, 2)) * [1e6, 1e3], 1e7 + rng.integers(-1, 2, 1000)]).astype("f4")
    assert_allclose(bigpca.pca(x).explained_variance, variances(x), rtol=1e-6)


def test_features_in_very_different_units(rng):
    x = (rng.normal(size=(500, 4)) * [1e9, 1, 1e-3, 1e-6]).astype("f4")
    assert_allclose(bigpca.pca(x).explained_variance, variances(x), rtol=1e-6)


@each_way
def test_float32_is_used_where_it_is_enough(shape, rng, eager_float32):
    x = rng.normal(288, 1, shape).astype("f4")
    result = bigpca.pca(x, 5)
    assert result.attrs["precision"] == "float32"
    assert_pca(result, x, rtol=1e-6)


def test_float32_never_breaks_the_contract(eager_float32):
    @settings(max_examples=150)
    @given(
        st.sampled_from([(6000, 12), (2500, 60), (20, 4000)]),
        st.sampled_from(["graded", "repeated rows", "copied columns", "binary", "outlier", "tiny", "huge"]),
        st.floats(0, 4),
        st.booleans(),
        st.integers(1, 10),
        st.integers(0, 1000),
    )
    def check(shape, kind, decades, scale, k, seed):
        (n, p), rng = shape, np.random.default_rng(seed)
        x = with_spectrum(n, p, np.logspace(0, -decades, min(n, p) - 1), seed) + 0.01
        x = {
            "graded": x,
            "repeated rows": x[np.arange(n) % 14],
            "copied columns": x[:, np.arange(p) % 11],
            "binary": (x > 0.01) * 0.3,
            "outlier": x * np.where(np.arange(n) == n - 2, 1e3, 1)[:, None],
            "tiny": x * np.where(rng.random(p) < 0.3, 1e-25, 1),
            "huge": x * 1e25,
        }[kind].astype("f4")
        result = bigpca.pca(x, k, scale=scale)
        error = abs(result.explained_variance / variances(x, scale=scale)[:k] - 1)
        assert (error <= 1e-6).all()
        assert (error <= 5 * result.relative_error + 1e-13).all()

    check()


@each_solver
@pytest.mark.parametrize("shape", [(50, 7), (6, 12)])
def test_constant_features_get_zero_loadings_and_are_named(solver, shape, rng):
    x = rng.normal(size=shape)
    x[:, -2:] = 0, 0.7
    p = shape[1]
    with pytest.warns(bigpca.BigPCAWarning, match=f"2 constant features.*'{p - 2}', '{p - 1}'"):
        result = bigpca.pca(x, scale=True, solver=solver)
    assert (result.components[:, -2:] == 0).all()
    assert_allclose(result.total_variance, p - 2)
    assert_pca(result.isel(feature=slice(-2)), x[:, :-2], scale=True)
    assert_allclose(bigpca.reconstruct(result), x, atol=1e-12)


@each_solver
@pytest.mark.parametrize("chunks", [(7, -1, -1), (-1, 3, 4), (7, 3, 4), (-1, -1, -1), (1, -1, -1)])
def test_chunking_of_a_cube_does_not_matter(solver, chunks, rng, tiny_tiles):
    x = rng.normal(size=(60, 8, 10))
    assert_pca(bigpca.pca(da.from_array(x, chunks=chunks), 10, solver=solver), x.reshape(60, -1))


@each_solver
@pytest.mark.parametrize("rows", [100, 1])
def test_every_row_of_a_short_block_counts(solver, rows, rng, tiny_tiles):
    x = rng.normal(size=(201, 30))
    assert_pca(bigpca.pca(da.from_array(x, chunks=(rows, 30)), 10, solver=solver), x)


@pytest.mark.parametrize("shape", [(100, 4), (9, 40)])
@pytest.mark.parametrize("solver", ["gram", "tsqr"])
@pytest.mark.parametrize(("share", "count"), [(0.5, 1), (0.7, 1), (0.9, 2), (0.91, 3), (0.999999, 3)])
def test_share_of_variance(shape, solver, share, count):
    x = with_spectrum(*shape, np.sqrt([0.7, 0.2, 0.1]))
    result = bigpca.pca(x, share, solver=solver)
    assert result.sizes["component"] == count
    assert_pca(result, x)


def test_equal_variances_are_all_found():
    result = bigpca.pca(with_spectrum(600, 300, np.ones(300)), 7)
    assert_allclose(result.singular_values, np.ones(7))


@each_solver
@pytest.mark.parametrize("seed", range(5))
def test_rounding_cannot_flip_a_tie(solver, seed):
    x = np.random.default_rng(seed).normal(size=(30, 2)) @ [[1, -0.5], [0, 1]]
    assert (bigpca.pca(x, scale=True, solver=solver).components[:, 0] > 0).all()


def test_the_same_call_gives_the_same_bits(rng, eager_float32):
    x = da.from_array(rng.normal(size=(8000, 300)).astype("f4") / np.arange(1, 301, dtype="f4"), chunks=(700, 300))
    results = []
    for threads in (1, 2):
        with dask.config.set(num_workers=threads):
            results.append(bigpca.pca(x, 5))
            assert results[-1].identical(bigpca.pca(x, 5))
    assert_allclose(results[0].components, results[1].components, atol=1e-5)


def test_moments(rng):
    x = rng.normal(1e9, 1, (200, 3))
    x[:, 1] = np.nan
    moments = bigpca.moments(da.from_array(x, chunks=(30, 2)), ddof=0)
    assert_array_equal(moments["count"], [200, 0, 200])
    assert_allclose(moments["mean"], x.mean(axis=0), rtol=1e-15)
    assert_allclose(moments["std"], (x - 1e9).std(axis=0), rtol=1e-12)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
@pytest.mark.parametrize(("mean", "unit"), [(0, 1), (1e9, 1), (0, 1e-30), (0, 1e30)])
def test_float64_data_loses_nothing_to_float32_products(solver, mean, unit, eager_float32, tiny_tiles):
    x = with_spectrum(3000, 80, np.geomspace(1, 0.05, 80)) * unit * 50 + mean
    result = bigpca.pca(x, 6, solver=solver)
    assert result.precision == "float32" or unit != 1
    np.testing.assert_allclose(result.explained_variance, variances(x)[:6], rtol=1e-7)
    expected = (x - result.center.values) @ result.components.values.T
    np.testing.assert_allclose(result.scores, expected, atol=1e-12 * np.abs(expected).max())


def test_float64_data_too_steep_for_float32_moves_up(eager_float32):
    x = with_spectrum(3000, 80, np.geomspace(1, 1e-20, 80))
    result = bigpca.pca(x, 20)
    assert result.precision == "float64"
    np.testing.assert_allclose(result.explained_variance, variances(x)[:20], rtol=1e-6)


def test_a_solver_needs_only_to_be_listed(monkeypatch, rng):
    class Mine(type(solvers.TSQR_64.solver)):
        name = "mine"

    for module in (solvers, planner):
        monkeypatch.setattr(module, "METHODS", (*solvers.METHODS, solvers.Method(Mine(), "float64")))
    result = bigpca.pca(x := rng.normal(size=(30, 5)), solver="mine")
    assert result.solver == "mine"
    np.testing.assert_allclose(result.explained_variance, variances(x), rtol=1e-12)
