import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bigpca
from bigpca import BigPCAError, analysis
from bigpca.steps import FilterCells, Log1p, TopVariable
from tests.oracle import counts


def weighted(x, rows, columns, center=True, scale=False):
    """The standardised data, and the variances of it with its rows weighted."""
    rows = rows / rows.mean()
    mean = np.average(x, axis=0, weights=rows)
    z = (x - mean * center) / (np.sqrt(rows @ (x - mean) ** 2 / (len(x) - 1)) if scale else 1) * np.sqrt(columns)
    return z, np.linalg.svdvals(z * np.sqrt(rows)[:, None]) ** 2 / (len(x) - 1)


@settings(max_examples=150)
@given(
    st.integers(6, 70),
    st.integers(5, 70),
    st.sampled_from([np.asarray, sp.csr_array, sp.csc_array, lambda x: da.from_array(x, (13, 7))]),
    st.sampled_from(["gram", "tsqr", "krylov"]),
    st.sampled_from(["f4", "f8"]),
    st.tuples(*[st.booleans()] * 4),
)
def test_every_solver_weighs_squares(tiny_tiles, eager_float32, n, p, container, solver, dtype, flags):
    (center, scale, of_rows, of_columns), rng = flags, np.random.default_rng(n * p)
    x = counts(n, p) + 3 * np.eye(n)[:, np.arange(p) % n] + 10**5 * center * (np.arange(p) == 1)
    x[0, x.std(axis=0) == 0] += 1
    rows, columns = rng.lognormal(size=n) ** of_rows, rng.lognormal(size=p) ** of_columns
    weights = {"weights": rows if of_rows else None, "feature_weights": columns if of_columns else None}
    result = bigpca.pca(container(x.astype(dtype)), 3, center=center, scale=scale, solver=solver, **weights)
    z, variances = weighted(x, rows, columns, center, scale)
    assert_allclose(result.explained_variance, variances[:3], rtol=1e-6)
    assert_allclose(result.total_variance, variances.sum(), rtol=1e-9)
    for scores in (result.scores, bigpca.project(result, container(x))):
        assert_allclose(scores, z @ result.components.values.T, atol=2e-5 * np.abs(scores).max())


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_whole_weights_repeat_observations_and_zero_drops_them(container, rng):
    x, times = np.column_stack([counts(60, 9), np.full(60, 0.1)]), rng.integers(0, 4, 60)
    with pytest.warns(bigpca.BigPCAWarning, match="1 constant feature"):
        ours, repeated = (
            bigpca.pca(container(v), 4, ddof=0, scale=True, weights=w)
            for v, w in ((x, times), (x.repeat(times, 0), None))
        )
    assert_allclose(ours.components, repeated.components, atol=1e-10)
    assert_allclose(ours.explained_variance, repeated.explained_variance)
    assert ours.observation.values.tolist() == np.flatnonzero(times).tolist()
    y = x[:, 0] + rng.normal(size=60)
    models = analysis.regress(ours, y[times > 0]), analysis.regress(repeated, y.repeat(times))
    for name in ("coefficients", "intercept", "r2"):
        assert_allclose(models[0][name], models[1][name], atol=1e-12)


def test_weights_follow_labels_subsets_and_steps(rng):
    table = pd.DataFrame(counts(80, 12)).add_prefix("g").add_prefix("s", axis=0)
    rows, columns = pd.Series(rng.random(80), table.index), pd.Series(rng.random(12), table.columns)
    steps, sheet = [FilterCells(min_counts=8), Log1p(), TopVariable(6)], rows[::-1].to_frame("w")
    result = bigpca.pca(
        table, steps=steps, weights="w", metadata=sheet, feature_weights=columns[::-1], features=table.columns[1:]
    )
    part = np.log1p(table.loc[result.observation.values, result.feature.values])
    assert_allclose(
        result.explained_variance, weighted(part.values, rows[part.index].values, columns[part.columns].values)[1]
    )
    clipped = bigpca.pca(table, scale=True, clip=2, feature_weights=columns)
    assert_allclose(bigpca.project(clipped, table), clipped.scores, atol=1e-10)
    assert_allclose(bigpca.reconstruct(clipped), bigpca.reconstruct(bigpca.pca(table, scale=True, clip=2)), atol=1e-10)


@pytest.mark.parametrize("steps", [20, 5])
def test_coslat_reaches_the_pole(steps, rng, tmp_path):
    lat = np.array([0, 45, 60, 90], "f4")
    cube = xr.DataArray(
        rng.normal(9, 1, (steps, 3, 4)), {"y": ("y", lat, {"units": "degrees_north"})}, ("time", "x", "y")
    )
    bigpca.pca(cube, feature_weights="coslat", out=tmp_path / "pcs.zarr")
    result, cosines = bigpca.open_result(tmp_path / "pcs.zarr"), np.tile([1, 0.5**0.5, 0.5, 0], 3)
    assert_allclose(
        result.explained_variance, weighted(cube.values.reshape(steps, -1), np.ones(steps), cosines)[1], atol=1e-12
    )
    assert_allclose(bigpca.reconstruct(result), cube.where(cube.y < 90, cube.mean("time")))
    assert_allclose(analysis.correlations(result)[0, :, :3], xr.corr(cube, result.scores[:, 0], "time")[:, :3])
    assert_allclose(analysis.predict(analysis.regress(result, cube[:, 0, 0], 3), cube).mean(), cube[:, 0, 0].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": [1, 2]}, "shape"),
        ({"weights": [1, -1, 1, 1]}, "has -1.0 for 1"),
        ({"weights": [1, np.nan, 1, 1]}, "has nan for 1"),
        ({"weights": [0] * 4}, "zero throughout"),
        ({"weights": list("abcd")}, "does not hold numbers"),
        ({"weights": "mass"}, "not an annotation"),
        ({"feature_weights": "coslat"}, "latitudes"),
        ({"scale": "binomial"}, "allele counts from 0 to 2, and 2"),
        ({"scale": "unit"}, "not valid"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(BigPCAError, match=message):
        bigpca.pca(np.eye(4) * [1, 2, 3, 1], **options)


def test_a_series_follows_the_rows_of_a_sorted_table(rng):
    table, weights = pd.DataFrame(rng.normal(size=(30, 3))), pd.Series(rng.random(30))
    chosen = {"weights": weights, "observations": table[1] > 0}
    ours, theirs = (bigpca.pca(rows, **chosen) for rows in (table.sort_values(0), table))
    np.testing.assert_allclose(ours.explained_variance, theirs.explained_variance)
