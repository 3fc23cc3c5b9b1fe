"""The Krylov solver keeps the contract on hard spectra, or raises; ``auto`` uses it where it pays."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bigpca
from bigpca import BigPCAError
from bigpca.engine import Engine
from bigpca.errors import BudgetError
from bigpca.planning import cost
from bigpca.solvers import krylov
from tests.oracle import assert_iterated, assert_pca, counts, variances, with_spectrum

SPECTRA = {
    "flat": lambda i: 1 - 1e-4 * i,
    "slow": lambda i: (1 + i) ** -0.5,
    "halving": lambda i: 2.0**-i,
    "one giant": lambda i: np.where(i == 0, 100, 1 / (1 + i)),
    "pairs": lambda i: 1 / (1 + i // 2),
    "forty equal": lambda i: np.where(i < 40, 1, 0.5 - 1e-3 * i),
    "forty nearly equal": lambda i: np.where(i < 40, 1 - 1e-6 * i, 0.9 - 1e-3 * i),
    "a plateau below the first": lambda i: np.select([i < 2, i < 30], [3 - i, 1], 0.8 - 1e-3 * i),
    "all equal": lambda i: np.ones(len(i)),
}


@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("shape", [(900, 500), (500, 900)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_hard_spectra(spectrum, shape, dtype, eager_float32):
    x = (with_spectrum(*shape, SPECTRA[spectrum](np.arange(450))) + 0.01).astype(dtype)
    k = 10 if spectrum == "halving" else 45
    result = bigpca.pca(x, k, solver="krylov")
    assert_iterated(result, x)
    assert (abs(result.explained_variance / variances(x)[:k] - 1) <= np.maximum(5 * result.relative_error, 1e-12)).all()


@settings(max_examples=60)
@given(
    n=st.integers(3, 300),
    p=st.integers(2, 300),
    k=st.integers(1, 40),
    sparse=st.booleans(),
    dtype=st.sampled_from(["f4", "f8"]),
    seed=st.integers(0, 99),
)
def test_any_shape_and_seed(n, p, k, sparse, dtype, seed, eager_float32):
    x = (counts(n, p, seed) + np.eye(n, p)).astype(dtype)
    result = bigpca.pca(sp.csr_array(x) if sparse else x, min(k, n, p), solver="krylov", seed=seed)
    assert_iterated(result, x)


def test_noise(rng):
    x = rng.normal(size=(800, 600))
    assert_iterated(bigpca.pca(x, 5, solver="krylov"), x)


@pytest.mark.parametrize("shape", [(2000, 600), (600, 2000)])
def test_scores_are_those_of_a_projection(shape):
    x = with_spectrum(*shape, np.arange(1, 600) ** -0.5)
    result = bigpca.pca(da.from_array(x, chunks=300), 5, solver="krylov")
    assert_allclose(result.scores, bigpca.project(result, x), atol=1e-13)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("shape", [(400, 300), (300, 400)])
def test_components_past_the_rank_are_null(container, shape, eager_float32):
    x = with_spectrum(*shape, [5, 4, 3])
    assert_iterated(bigpca.pca(container(x), 8, solver="krylov"), x)


def test_it_restarts_within_the_least_budget(rng, monkeypatch):
    x, restarts, combine = rng.normal(size=(2500, 2000)), [], krylov._combine
    monkeypatch.setattr(krylov, "_combine", lambda *arguments: restarts.append(combine(*arguments)))
    with pytest.raises(BudgetError) as refusal:
        bigpca.plan(x, 6, memory="1MB")
    result = bigpca.pca(x, 6, memory=refusal.value.needed)
    assert result.solver == "krylov" and len(restarts) > 3 and refusal.value.needed < 8 * 2000**2
    assert_iterated(result, x)


def test_it_raises_rather_than_give_an_unconverged_answer(rng, monkeypatch):
    with pytest.raises(BigPCAError, match="cannot converge to tol=1e-06 past the first"):
        bigpca.pca(with_spectrum(300, 200, np.logspace(0, -9, 10)), 10, solver="krylov")
    monkeypatch.setattr(krylov, "MOST_PASSES", 3)
    with pytest.raises(BigPCAError, match="did not converge in 3 passes"):
        bigpca.pca(rng.normal(size=(800, 600)), 5, solver="krylov")


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_values_at_the_edge_of_float32(unit, eager_float32):
    x = (counts(300, 200) * unit).astype("f4")
    assert_iterated(bigpca.pca(sp.csr_array(x), 3, solver="krylov"), x)


def test_tolerance_seed_and_share():
    x = counts(500, 400)
    first, same, other = (bigpca.pca(x, 20, solver="krylov", seed=seed) for seed in (1, 1, 2))
    assert first.identical(same) and not first.components.equals(other.components)
    assert_allclose(first.components, other.components, atol=0.02)
    assert_allclose(bigpca.pca(x, 20, solver="krylov", tol=1e-11).explained_variance, variances(x)[:20], rtol=1e-11)
    share = bigpca.pca(x, 0.99, solver="krylov")
    assert share.sizes["component"] == np.searchsorted(np.cumsum(variances(x)) / variances(x).sum(), 0.99) + 1 > 16
    assert_iterated(share, x)


@pytest.mark.parametrize(
    ("shape", "k", "solver"),
    [
        ((200_000, 2000), 50, "krylov"),
        ((200_000, 2000), 150, "gram"),
        ((1000, 200_000), 50, "gram"),
        ((10_000, 3000), 2000, "gram"),
        ((10_000, 3000), 10, "krylov"),
        ((100_000, 20_000), 50, "krylov"),
    ],
)
def test_auto_follows_the_shape(shape, k, solver):
    assert bigpca.plan(da.zeros(shape, dtype="f4", chunks=(500, 2000)), k, memory="20GB").solver == solver


def test_auto_hands_over_when_krylov_is_slow_or_not_accurate_enough(rng, monkeypatch):
    monkeypatch.setattr(cost, "gram_seconds", lambda *arguments: 1.0)
    monkeypatch.setattr(cost, "krylov_block", lambda *arguments: (16, 2, 0.5))
    noise, stiff = rng.normal(size=(800, 600)), with_spectrum(800, 600, np.logspace(0, -8, 5))
    for x, solver in ((noise, "gram"), (stiff, "tsqr")):
        assert bigpca.plan(x, 5).solver == "krylov"
        result = bigpca.pca(x, 5)
        assert result.solver == solver
        assert_pca(result, x, rtol=1e-6)


def test_an_iteration_outlasts_its_patience_only_when_the_end_is_near():
    squares, passes = 1 / (1 + 0.01 * np.arange(2000)), []

    def run(patience):
        passes.clear()
        iteration = krylov.Iteration(16, 16, 384, passes=5, patience=patience)
        return krylov.iterate(
            lambda b: passes.append(b) or squares[:, None] * b, 2000, 8, iteration, 1e-6, "float64", 0
        )

    run(None)
    needed = len(passes)
    assert_allclose(run(needed - 1).squares, squares[:8], rtol=1e-6)
    with pytest.raises(krylov.SlowError):
        run(needed // 2)
    assert len(passes) < 0.7 * needed


@pytest.mark.parametrize(("factors", "solver"), [(8, "krylov"), (2, "gram")])
@pytest.mark.parametrize("turned", [False, True])
def test_auto_sees_on_one_tile_that_components_reach_into_noise(factors, solver, turned, rng, monkeypatch):
    monkeypatch.setattr(cost, "gram_seconds", lambda *arguments: 1.0)
    monkeypatch.setattr(cost, "krylov_block", lambda *arguments: (16, 5, 0.6))
    x = rng.normal(size=(34_000, 300)) * np.r_[np.arange(factors) + 4, np.ones(300 - factors)]
    labels, fold = [], Engine.fold
    monkeypatch.setattr(Engine, "fold", lambda self, *arguments: labels.append(arguments[4]) or fold(self, *arguments))
    result = bigpca.pca(x := x.T if turned else x, 5)
    assert result.solver == solver and ("Pass 1" in labels) == (solver == "krylov")
    assert_iterated(result, x)


@pytest.mark.parametrize("low", [0, 10, 15, 400])
@pytest.mark.parametrize("lead", [2e-4, 1e-5])
@pytest.mark.parametrize("seed", range(2))
def test_a_variance_just_above_a_plateau(low, lead, seed):
    spectrum = np.concatenate([[1 + lead], np.ones(3999 - low), np.linspace(0.2, 0.6, low)])
    half = sp.diags_array(spectrum**0.5)
    result = bigpca.pca(sp.vstack([half, -half]).tocsr(), 1, seed=seed)
    assert result.solver == "krylov"
    assert_allclose(result.singular_values**2 / 2, 1 + lead, rtol=1e-6)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("turned", [False, True])
def test_many_tiny_loadings_beside_one_large_are_not_rounded_away(container, turned, rng, eager_float32):
    """Added to the large term in float32, each of the others would vanish."""
    level = rng.exponential(size=1500) * (rng.random(1500) < 0.2)
    x = np.outer(level, np.r_[1, np.full(1199, 1.5e-4)]).astype("f4")
    x = x.T if turned else x
    result = bigpca.pca(container(x), 1, solver="krylov")
    assert_allclose(result.explained_variance, variances(x)[:1], rtol=3e-7)
