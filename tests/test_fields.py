import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, analysis, plot
from bigpca.sources import netcdf
from tests.oracle import variances
from tests.test_survival import workers


@pytest.fixture
def climate(rng):
    coords = {
        "time": pd.date_range("2001", periods=24, freq="MS"),
        "lat": [60.0, 30, 0],
        "lon": [0, 10, 20, 30],
        "level": [850, 500],
    }
    shapes = {
        "u": ("time", "lat", "lon"),
        "v": ("lon", "time", "lat"),
        "z": ("time", "level", "lat"),
        "depth": ("lat", "lon"),
    }
    fields = {name: (dims, rng.normal(size=[len(coords[dim]) for dim in dims])) for name, dims in shapes.items()}
    data = xr.Dataset(fields, coords).assign(time_bnds=(("time", "nv"), np.ones((24, 2))))
    return data.assign(u=data.u.where(data.lon > 0))


@pytest.fixture
def ensemble(rng):
    coords = {"lat": [0, 30, 60], "member": ["c", "a", "b"], "time": pd.date_range("2001", periods=10)}
    return xr.DataArray(rng.normal(size=(3, 3, 10)), coords, name="t").assign_coords(model=("member", list("xxy")))


def side_by_side(data, names):
    table = np.hstack([data[name].transpose("time", ...).values.reshape(data.sizes["time"], -1) for name in names])
    return table[:, ~np.isnan(table[0])]


@pytest.mark.parametrize("names", [["u", "v"], ["u", "v", "z"]], ids=["one grid", "two grids"])
@pytest.mark.parametrize("form", ["memory", "dask", "netcdf", "zarr"])
def test_variables_are_fitted_together_and_come_back_on_their_grids(names, form, climate, tmp_path):
    data, options = climate.drop_vars({"z"} - set(names)), {"array": names}
    if form in ("netcdf", "zarr"):
        given = tmp_path / ("x.nc" if form == "netcdf" else "x.zarr")
        data.to_netcdf(given) if form == "netcdf" else data.chunk(time=5).to_zarr(given, consolidated=False)
    else:
        given, options = data.chunk(lat=2) if form == "dask" else data, {}
    bigpca.pca(given, feature_weights="coslat", out=tmp_path / "pcs.zarr", **options)
    result = bigpca.open_result(tmp_path / "pcs.zarr")
    expected = variances(side_by_side(data * np.cos(np.radians(data.lat)) ** 0.5, names))
    assert_allclose(result.explained_variance, expected, atol=1e-12)
    rebuilt = bigpca.on_grids(bigpca.reconstruct(result))
    for name in names:
        xr.testing.assert_allclose(rebuilt[name].reset_coords(drop=True).transpose(*data[name].dims), data[name])
    assert_allclose(bigpca.project(result, given), result.scores, atol=1e-12)
    assert_allclose(bigpca.project(result, climate[["z", "v", "u"]].isel(time=3)), result.scores[3:4], atol=1e-12)
    if "z" in names:
        for fitted in (result, analysis.rotate(result, n_components=3)):
            assert fitted.components_z.dims == ("component", "level", "lat")
            assert_array_equal(fitted.components_z.values.reshape(-1, 6), fitted.components[:, -6:])


def test_variables_take_a_weight_each_and_another_grid_is_refused(climate):
    result = bigpca.pca(climate, 3, feature_weights={"u": 1, "v": 4, "z": 9})
    assert_allclose(
        result.explained_variance, variances(side_by_side(climate.assign(v=2 * climate.v, z=3 * climate.z), "uvz"))[:3]
    )
    with pytest.raises(BigPCAError, match="differs from the fitted"):
        bigpca.project(result, climate.sortby("lat"))
    with pytest.raises(BigPCAError, match="'depth' does not vary along 'time'"):
        bigpca.pca(climate, array=["u", "depth"])


@pytest.mark.parametrize("form", ["memory", "dask", "stored"])
def test_several_dimensions_of_observations(form, ensemble, tmp_path):
    out = tmp_path / "pcs.zarr" if form == "stored" else None
    result = bigpca.pca(
        ensemble.chunk(time=4) if form == "dask" else ensemble, observation_dim=["member", "time"], out=out
    )
    result = bigpca.open_result(out) if out else result
    assert result.scores.dims == ("member", "time", "component") and result.model.dims == ("member",)
    assert_allclose(result.explained_variance, variances(ensemble.values.reshape(3, -1).T))
    xr.testing.assert_allclose(bigpca.reconstruct(result).transpose(*ensemble.dims), ensemble)
    xr.testing.assert_allclose(bigpca.project(result, ensemble.T, out=out and tmp_path / "new.zarr"), result.scores)
    assert_allclose(bigpca.project(result, ensemble.sel(member="a")), result.scores.sel(member="a"))
    assert analysis.associations(result).covariate.isin(["member", "time", "model"]).sum() == 3
    assert len(plot.scores(result, color="member").collections[0].get_offsets()) == 30
    assert "Outliers" in bigpca.report(result, tmp_path / "page.html", ensemble).read_text("utf-8")


def test_observations_that_were_dropped_are_nan_on_their_grid(ensemble):
    ensemble[1, 2, 4] = np.nan
    with pytest.warns(bigpca.BigPCAWarning, match="1 of 30"):
        result = bigpca.pca(ensemble, 2, observation_dim=["member", "time"], missing="drop")
    assert np.argwhere(result.scores[..., 0].isnull().values).tolist() == [[2, 4]]
    assert_allclose(analysis.contributions(result, "observations").sum("observation"), 100)
    assert bigpca.impute(ensemble, 1, observation_dim=["member", "time"]).dims == ("member", "time", "lat")


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day", "julian"])
@pytest.mark.parametrize("array", ["u", ["u", "z"]])
def test_many_packed_files_along_time(calendar, array, climate, tmp_path, run):
    time = xr.date_range("1850-02-28", periods=24, freq="D", calendar=calendar, use_cftime=calendar != "standard")
    climate = climate.assign_coords(time=time).drop_vars("time_bnds")
    for name, start, scale in (("jan", 0, 0.001), ("feb", 9, 0.002), ("mar", 18, 0.003)):
        part = climate.isel(time=slice(start, start + 9))
        packing = {"u": {"dtype": "i2", "scale_factor": scale, "add_offset": scale * 99, "_FillValue": -32000}}
        (part.sortby("lat") if name == "feb" and array == "u" else part).to_netcdf(
            tmp_path / f"{name}.nc", encoding=packing
        )
    run(f"fit *.nc --array {','.join(array)} -k 4 -o pcs.zarr")
    result = bigpca.open_result("pcs.zarr")
    assert_allclose(result.explained_variance, variances(side_by_side(climate, array))[:4], rtol=1e-3)
    assert result.indexes["time"].equals(time) and result.source[9].item().endswith("feb.nc")
    assert_allclose(bigpca.project(result, ["mar.nc", "jan.nc"])[:6], result.scores[18:], atol=1e-6)


def test_a_task_opens_a_netcdf_file_once(rng, tmp_path, monkeypatch, tiny_tiles):
    xr.DataArray(x := rng.normal(size=(4000, 6)), name="x").to_netcdf(path := tmp_path / "x.nc")
    opened, read, opener, reader = [], [], netcdf._open, netcdf._Variable.__getitem__
    monkeypatch.setattr(netcdf, "_open", lambda path: opened.append(path) or opener(path))
    monkeypatch.setattr(netcdf._Variable, "__getitem__", lambda self, box: read.append(box) or reader(self, box))
    assert_allclose(bigpca.moments(path)["mean"], x.mean(axis=0))
    assert len(opened) < len(read) / 4


def test_files_on_other_grids_or_calendars_are_refused(climate):
    noleap = climate.u.assign_coords(time=xr.date_range("2010", periods=24, calendar="noleap", use_cftime=True))
    for other, message in (
        (climate.u.assign_coords(lon=[1, 2, 3, 4]), "grid"),
        (climate.u[:, 1:], "grid"),
        (noleap, "calendars"),
    ):
        with pytest.raises(BigPCAError, match=message):
            bigpca.pca([climate.u, other])
    with pytest.raises(BigPCAError, match="No file matches"):
        bigpca.pca("nothing-*.nc")


def test_on_a_cluster(climate, tmp_path):
    for year, part in climate.groupby("time.year"):
        part.expand_dims(member=2).to_netcdf(tmp_path / f"{year}.nc")
    options = {"array": ["u", "z"], "observation_dim": ["member", "time"]}
    threaded = bigpca.pca(tmp_path / "*.nc", 3, **options)
    with workers():
        xr.testing.assert_allclose(bigpca.pca(tmp_path / "*.nc", 3, **options).scores, threaded.scores)
        assert_allclose(bigpca.pca(climate, 3).explained_variance, variances(side_by_side(climate, "uvz"))[:3])
    assert_allclose(threaded.explained_variance * 47 / 46, variances(side_by_side(climate, "uz"))[:3])


def test_unlike_fields_are_not_joined_in_silence(rng):
    days = {"time": xr.date_range("2000", periods=6)}
    field = xr.DataArray(rng.normal(size=(6, 2, 2)), days, ("time", "y", "x"), "t", {"units": "K"})
    with pytest.raises(bigpca.BigPCAError, match="'K', 'degC'"):
        bigpca.pca([field[:3], field[3:].assign_attrs(units="degC")])
    for other, message in ((field[2:], "overlap in time"), (field[3:].rename("u"), "'t', 'u'")):
        with pytest.warns(bigpca.BigPCAWarning, match=message):
            bigpca.pca([field[:3], other])
