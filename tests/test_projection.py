import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigpca
from bigpca import BigPCAError


@pytest.fixture
def table(rng):
    return pd.DataFrame(rng.normal(5, 2, (30, 4)), [f"s{i}" for i in range(30)], list("abcd"))


@pytest.fixture
def result(table):
    return bigpca.pca(table[:20], 3, scale=True)


def test_new_rows_use_the_fitted_centre_and_are_matched_by_name(table, result):
    new = table[20:]
    expected = ((new - table[:20].mean()) / table[:20].std()).to_numpy() @ result.components.values.T
    shuffled = new[list("cadb")].assign(extra=np.nan)
    for data in (shuffled.assign(group="text"), shuffled.T, xr.DataArray(shuffled).chunk(3)):
        scores = bigpca.project(result, data)
        assert scores[scores.dims[0]].values.tolist() == list(new.index)
        assert_allclose(scores, expected)
    assert_allclose(bigpca.project(result, new.to_numpy()), expected)
    assert_allclose(bigpca.project(result, pd.DataFrame(new.to_numpy())), expected)
    assert_allclose(bigpca.project(result.sel(component=[3, 1]), new), expected[:, [2, 0]])
    assert_allclose(bigpca.project(result, new[:1]), expected[:1])


def test_fields_are_matched_along_each_dimension(rng):
    coords = {"time": range(9), "lat": [0.1, 0.2, 0.3], "lon": [1, 2, 3]}
    field = xr.DataArray(rng.normal(size=(9, 3, 3)), coords)
    field[:, 0, 1] = np.nan
    result = bigpca.pca(field[:, :, :2], 2)
    turned = field.fillna(7).isel(lat=[2, 1, 0]).rename(time="day").transpose("lon", "day", "lat")
    scores = bigpca.project(result, turned.assign_coords(lat=turned.lat.astype("f4")))
    assert scores.dims == ("day", "component")
    assert_allclose(scores, result.scores)


def test_position_is_not_trusted_against_other_coordinates(rng):
    plane = xr.DataArray(rng.normal(size=(9, 3, 3)), {"lat": (("y", "x"), rng.random((3, 3)))}, ("time", "y", "x"))
    result = bigpca.pca(plane, 2)
    assert_allclose(bigpca.project(result, plane.transpose("time", "x", "y").rename(y="row")), result.scores)
    with pytest.raises(BigPCAError, match="'lat' differs"):
        bigpca.project(result, plane[:, ::-1])
    with pytest.raises(BigPCAError, match="no names"):
        bigpca.project(bigpca.pca(rng.normal(size=(9, 5))), np.ones((5, 9)))


@pytest.mark.parametrize("columns", [pd.date_range("2020", periods=4, tz="Asia/Tokyo"), ["a", None, 3, "d"]])
def test_a_saved_result_still_knows_its_features(columns, table, tmp_path):
    table = table.set_axis(columns, axis=1)
    bigpca.pca(table, 2, out=tmp_path / "pcs.zarr")
    result = bigpca.open_result(tmp_path / "pcs.zarr")
    assert_allclose(bigpca.project(result, table.iloc[:, ::-1]), result.scores)


def test_names_may_be_in_any_text_coordinate(table):
    result = bigpca.pca(xr.DataArray(table.to_numpy(), {"symbol": ("g", list("abcd"))}, ("s", "g")), 2)
    assert_allclose(bigpca.project(result, table.iloc[:, ::-1]), result.scores)


def test_a_single_observation(table, result):
    for row in (table.iloc[3], table.to_numpy()[3], xr.DataArray(table.iloc[3])):
        assert_allclose(bigpca.project(result, row), result.scores[3:4])


def test_a_field_that_lacks_a_feature_dimension_is_refused(rng):
    field = xr.DataArray(rng.normal(size=(9, 2, 3)), dims=("time", "lat", "lon"))
    with pytest.raises(BigPCAError, match="has 2 dimensions"):
        bigpca.project(bigpca.pca(field, 2), field.isel(lat=0))


def test_mismatched_data_is_refused(table, result):
    refusals = {
        "lacks 1 of the 4.*'c'": table.drop(columns="c"),
        "no names": np.ones((6, 5)),
        "'a' are repeated": table[list("abcda")],
        "3 dimensions": np.ones((2, 4, 1)),
        "1 missing.*observation s3, feature b": table.mask(table == table.iloc[3, 1]),
        "30 missing": table.assign(d=np.nan),
    }
    for message, data in refusals.items():
        with pytest.raises(BigPCAError, match=message):
            bigpca.project(result, data)


def test_scores_stream_to_a_store_or_stay_lazy(table, result, tmp_path, rng):
    stored = bigpca.project(result, table, out=tmp_path / "new.zarr")
    xr.testing.assert_allclose(stored, bigpca.project(result, table))
    xr.testing.assert_identical(bigpca.open_result(tmp_path / "new.zarr").scores, stored)
    x = rng.normal(size=(1_000_000, 4))
    lazy = bigpca.project(result, x, memory="20MB")
    assert isinstance(lazy.data, da.Array)
    assert_allclose(lazy, bigpca.project(result, x))


def test_reconstruct(table, result):
    whole = bigpca.pca(table, scale=True)
    rebuilt = bigpca.reconstruct(whole)
    assert isinstance(rebuilt.data, da.Array)
    pd.testing.assert_frame_equal(
        rebuilt.to_pandas(), table, check_names=False, check_index_type=False, check_column_type=False
    )

    z = ((table - table.mean()) / table.std()).to_numpy()
    u, s, vt = np.linalg.svd(z, full_matrices=False)
    expected = (u[:, :2] * s[:2]) @ vt[:2] * table.std().to_numpy() + table.mean().to_numpy()
    assert_allclose(bigpca.reconstruct(whole, n_components=2), expected)
    assert_allclose(bigpca.reconstruct(whole, whole.scores.to_pandas()[[2, 1]]), expected)
    assert_allclose(bigpca.reconstruct(whole, whole.scores.values[:, :2]), expected)
    assert_allclose(bigpca.reconstruct(whole, whole.scores.sel(observation="s4", component=[2, 1])), expected[4])
    assert bigpca.reconstruct(result, bigpca.project(result, table[25:])).observation[0] == "s25"


def test_reconstruct_refuses_what_it_lacks(table, result):
    with pytest.raises(BigPCAError, match="1 to 3"):
        bigpca.reconstruct(result, n_components=4)
    with pytest.raises(BigPCAError, match="lacks"):
        bigpca.reconstruct(result, np.ones((2, 4)))
    with pytest.raises(BigPCAError, match="no scores"):
        bigpca.reconstruct(bigpca.pca(table, scores=False))
