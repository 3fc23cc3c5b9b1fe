"""A float64 SVD of the whole matrix, which shares no code with bigpca."""

import numpy as np
from numpy.testing import assert_allclose


def standardised(x, center=True, scale=False, ddof=1):
    x = np.asarray(x, np.float64)
    deviation = x.std(axis=0, ddof=ddof) if scale else 1
    return (x - x.mean(axis=0) * center) / deviation


def variances(x, center=True, scale=False, ddof=1):
    return np.linalg.svd(standardised(x, center, scale, ddof), compute_uv=False) ** 2 / (len(x) - ddof)


def assert_pca(result, x, rtol=1e-9, total_rtol=1e-10, **options):
    """Variances equal the SVD's; components are orthonormal eigenvectors; scores are the data times those."""
    z, expected = standardised(x, **options), variances(x, **options)
    k, divisor = result.sizes["component"], len(z) - options.get("ddof", 1)
    assert_allclose(result.explained_variance, expected[:k], rtol=rtol, atol=1e-13 * expected[0])
    assert_allclose(result.total_variance, expected.sum(), rtol=total_rtol)
    assert_allclose(result.explained_variance_ratio, expected[:k] / expected.sum(), rtol=rtol, atol=1e-13)
    assert_allclose(result.singular_values**2, result.explained_variance * divisor, rtol=1e-12)
    v = result.components.values.reshape(k, -1)
    v = v[:, ~np.isnan(v[0])]
    assert_allclose(v @ v.T, np.eye(k), atol=1e-10)
    assert_allclose(v @ z.T @ z / divisor, expected[:k, None] * v, atol=rtol * expected[0])
    assert (v.max(axis=1) >= -v.min(axis=1) * (1 - 1e-4)).all()
    if "scores" in result:
        precision = max(rtol, 2 * np.finfo(result.scores.dtype).eps)
        assert_allclose(result.scores, z @ v.T, atol=precision * (expected[0] * divisor) ** 0.5)


def assert_iterated(result, x, **options):
    """The contract of an iterative solver: variances within 1e-6, and residuals below 1e-4 of them."""
    z, expected = standardised(x, **options), variances(x, **options)[: result.sizes["component"]]
    v, floor = result.components.values, 1e-13 * expected[0]
    assert_allclose(result.explained_variance, expected, rtol=1e-6, atol=floor)
    residuals = np.linalg.norm(v @ z.T @ z / (len(z) - 1) - expected[:, None] * v, axis=1)
    null = (expected < floor) * (1e-6 * expected[0] if result.precision == "float32" else floor)
    assert (residuals <= 1e-4 * expected + null + floor).all()
    assert_allclose(v @ v.T, np.eye(len(v)), atol=1e-10)
    precision = 1e-5 if result.scores.dtype == np.float32 or result.precision == "float32" else 1e-11
    assert_allclose(result.scores, z @ v.T, atol=precision * np.abs(result.scores.values).max())


def counts(n, p, seed=0):
    """Counts of a few cell types, at different depths."""
    rng = np.random.default_rng(seed)
    rates = np.exp(rng.normal(-1, 1.5, p) + rng.normal(0, 1, (4, p)) * (rng.random((4, p)) < 0.3))
    return rng.poisson(rates[rng.integers(4, size=n)] * rng.lognormal(0, 0.4, (n, 1))).astype(np.float64)


def with_spectrum(n, p, singular_values, seed=0):
    """A centred matrix with these singular values."""
    rng, rank = np.random.default_rng(seed), len(singular_values)
    left = rng.standard_normal((n, rank))
    left, right = np.linalg.qr(left - left.mean(axis=0))[0], np.linalg.qr(rng.standard_normal((p, rank)))[0]
    return left * singular_values @ right.T
