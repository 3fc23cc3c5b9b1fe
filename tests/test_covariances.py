import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, analysis
from tests.oracle import counts

SIGMA = [[1, 1.5], [1.5, 4]]


@settings(max_examples=40)
@given(
    st.integers(2, 60),
    st.integers(1, 40),
    st.sampled_from([np.asarray, sp.csr_array, sp.csc_array, pd.DataFrame, lambda x: da.from_array(x, (7, 5))]),
    st.sampled_from(["f4", "f8", "i4"]),
    st.sampled_from([0, 1]),
)
def test_matrices_equal_numpys(tiny_tiles, n, p, container, dtype, ddof):
    x = (counts(n, p) + 10**6 * (np.arange(p) == 0)).astype(dtype)
    found, exact = bigpca.covariance(container(x), ddof), np.atleast_2d(np.cov(x.T.astype("f8"), ddof=ddof))
    assert_allclose(found, exact, atol=1e-11 * exact.max())
    assert_array_equal(found.values, found.values.T)
    deviation = np.where(exact.diagonal() > 0, exact.diagonal(), np.nan) ** 0.5
    assert_allclose(bigpca.correlation(container(x)), exact / np.outer(deviation, deviation), atol=1e-11)


@pytest.mark.parametrize("unit", [1, 1e-25, 1e25])
def test_float32_is_used_only_where_it_is_enough(unit, rng, eager_float32):
    x = ((rng.normal(size=(9000, 30)) @ rng.normal(size=(30, 30)) + 1000) * unit).astype("f4")
    exact = np.corrcoef(x.T.astype("f8"))
    assert_allclose(bigpca.correlation(x), exact, atol=1e-6)
    assert_allclose(bigpca.correlation(x, tol=1e-9), exact, atol=1e-13)


@pytest.mark.parametrize("scale", [False, True])
def test_a_field_goes_through_its_matrix_to_the_same_result(scale, rng, tmp_path):
    cube = xr.DataArray(rng.normal(5, 2, (40, 3, 4)), {"lat": [1, 2, 3], "lon": [5.0, 6, 7, 8]}, ("time", "lat", "lon"))
    cube, subset = cube.where(cube.lon > 5), cube.lat < 3
    matrix = bigpca.covariance(cube, features=subset)
    assert matrix.dims == ("lat", "lon", "lat_2", "lon_2")
    assert_allclose(matrix.sel(lat=1, lon=6, lat_2=2, lon_2=8), xr.cov(cube[:, 0, 1], cube[:, 1, 3]))
    bigpca.save(bigpca.from_covariance(matrix, scale), tmp_path / "pcs.zarr")
    known, fitted = bigpca.open_result(tmp_path / "pcs.zarr"), bigpca.pca(cube, features=subset, scale=scale)
    xr.testing.assert_allclose(known.drop_vars("relative_error"), fitted.drop_vars(["scores", "relative_error"]))
    assert_allclose(bigpca.from_covariance(matrix.T).center, known.center)
    assert_allclose(bigpca.project(known, cube), fitted.scores, atol=1e-12)


def test_the_textbook_example():
    plain, scaled = bigpca.from_covariance(SIGMA), bigpca.from_covariance(SIGMA, scale=True)
    assert_allclose(plain.explained_variance, [4.621, 0.379], atol=5e-4)
    assert_allclose(plain.components[0], [0.383, 0.924], atol=5e-4)
    assert_allclose(analysis.summary(plain).share[1], 0.924, atol=5e-4)
    assert_allclose(scaled.explained_variance, [1.75, 0.25])
    assert_allclose(scaled.components[0], [0.707, 0.707], atol=5e-4)
    assert_allclose(analysis.correlations(scaled)[0], [0.935, 0.935], atol=5e-4)
    assert_allclose(scaled.explained_variance_ratio[0], 0.875)
    assert bigpca.from_covariance(SIGMA, n_components=0.9).sizes["component"] == 1


def test_tables_as_they_are_printed():
    table = pd.DataFrame(SIGMA, ["a", "b"], ["a", "b"])
    whole = bigpca.from_covariance(table)
    assert whole.feature.values.tolist() == ["a", "b"]
    for same in (table[["b", "a"]], table.where(np.tri(2) > 0), table.reset_index(drop=True)):
        assert bigpca.from_covariance(same).identical(whole)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((3, 2)), "shape"),
        ([1, 2], "not a square table"),
        ([["a", "b"], ["c", "d"]], "not a square table"),
        ([[1, 0.5], [0.4, 1]], "not symmetric, at row 0, column 1"),
        ([[1, 3], [3, 4]], "beyond 1"),
        ([[-1, 0], [0, 1]], "negative variance"),
        ([[1, np.nan], [np.nan, 1]], "missing"),
        ([[1, 0.9, -0.9], [0.9, 1, 0.9], [-0.9, 0.9, 1]], "negative eigenvalue"),
        (np.zeros((2, 2)), "no variance"),
        (pd.DataFrame(SIGMA, ["a", "b"], ["a", "c"]), "no single column for its rows 'b'"),
    ],
)
def test_what_is_no_covariance_matrix(matrix, message):
    with pytest.raises(BigPCAError, match=message):
        bigpca.from_covariance(matrix)


def test_limits_are_refused_before_reading():
    with pytest.raises(BigPCAError, match="past the limit"):
        bigpca.covariance(da.zeros((10**6, 10**5)))
    with pytest.raises(BigPCAError, match="Set memory="):
        bigpca.covariance(da.zeros((10**6, 10**4)), memory="100MB")
    with pytest.raises(BigPCAError, match="observation 1, feature 0"):
        bigpca.correlation(np.array([[1, 2], [np.nan, 3], [4, 6]]))
    with pytest.raises(TypeError, match="'scale' is not an argument"):
        bigpca.covariance(np.eye(3), scale=True)
