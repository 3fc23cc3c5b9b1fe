"""Labels keep their meaning through lists of inputs, batches, steps and projection."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, BigPCAWarning
from bigpca.steps import FilterCells, FilterGenes, Log1p, RegressOut, TopVariable
from tests.oracle import assert_pca, counts, variances


@pytest.fixture
def field(rng):
    coords = {"time": pd.date_range("2000", periods=20), "lat": [-40.0, -10, 20, 60], "lon": [0.0, 5, 10]}
    return xr.DataArray(rng.normal(size=(20, 4, 3)), coords, name="t", attrs={"units": "K"})


@pytest.fixture(params=["maps", "stations"])
def halves(request, field):
    data = field if request.param == "maps" else field.isel(lon=0, drop=True)
    return data[:12], data[12:]


def assert_variances(result, data):
    expected = variances(data.values.reshape(len(data), -1))
    assert_allclose(result.explained_variance, expected[: result.sizes["component"]])


def test_inputs_of_a_list_must_agree(halves):
    early, late = halves
    for other, message in [(late.assign_attrs(units="degC"), "units"), (late.convert_calendar("noleap"), "calendars")]:
        with pytest.raises(BigPCAError, match=f"different {message}"):
            bigpca.pca([early, other], 2)
    with pytest.warns(BigPCAWarning, match="overlap in time"):
        bigpca.pca([early, early], 2)
    early, late = (part.assign_coords(site=("lat", list("abcd"))).drop_vars("lat") for part in halves)
    assert_variances(bigpca.pca([early, late], 2), xr.concat(halves, "time"))
    with pytest.raises(BigPCAError, match="differ in 'site'"):
        bigpca.pca([early, late[:, ::-1]], 2)


def test_coordinates_of_a_whole_input_or_of_only_some(halves, tmp_path):
    early = halves[0].assign_coords(member="r1", model="m")
    late = halves[1].assign_coords(member="r2", model="m", height=2.0, version=("time", ["0001"] * 8))
    bigpca.pca([early, late], 2, out=tmp_path / "pcs.zarr")
    assert_variances(result := bigpca.open_result(tmp_path / "pcs.zarr"), xr.concat(halves, "time"))
    assert_array_equal(result.member, ["r1"] * 12 + ["r2"] * 8)
    assert_array_equal(result.height, [np.nan] * 12 + [2] * 8)
    assert (result.model.item(), list(result.version.values[12:])) == ("m", ["0001"] * 8)


@pytest.mark.parametrize("options", [{}, {"observation_dim": "time"}])
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_a_file_for_each_time_step(options, calendar, field, tmp_path):
    field = field.convert_calendar(calendar)
    for number, step in enumerate(field[::-1]):
        step.to_netcdf(tmp_path / f"{number:02}.nc")
    assert_variances(result := bigpca.pca(tmp_path / "*.nc", 2, **options), field)
    assert_array_equal(result.time, field.time)
    assert_allclose(bigpca.project(result, tmp_path / "00.nc"), result.scores[-1:])
    assert_allclose(bigpca.project(result, tmp_path / "*.nc"), result.scores)


@pytest.mark.parametrize("options", [{}, {"observation_dim": "time"}])
def test_a_dataset_for_each_time_step(options, field):
    data = xr.Dataset({"t": field, "u": field**2})
    result = bigpca.pca([data.isel(time=step) for step in range(20)], 2, **options)
    assert_variances(result, data.to_dataarray().transpose("time", ...))


def test_maps_are_observations_whatever_tells_them_apart(field):
    field = field.assign_coords(lat=field.lat / 3)
    maps, rounded = list(field), field.lat.astype("f4")
    for parts in (
        [maps[0].assign_coords(lat=rounded), *maps[1:]],
        [one.assign_coords(time=2000 + year) for year, one in enumerate(maps)],
        [one.assign_coords(time=field.time[0], step=pd.Timedelta(hours=hour)) for hour, one in enumerate(maps)],
        [maps[0], field[1:19], maps[19]],
    ):
        assert_variances(bigpca.pca(parts, 2), field)
    with pytest.raises(BigPCAError, match="not on the grid"):
        bigpca.pca([maps[0][1:], *maps[1:]], 2)
    with pytest.warns(BigPCAWarning, match=r"along 'station'.*observation_dim='time'"):
        bigpca.pca([one.rename(lat="station") for one in maps], 2)


@pytest.mark.parametrize("named", [False, True])
def test_samples_of_different_days_are_still_stacked(named, rng):
    days = [
        xr.DataArray(rng.normal(size=(5, 3)), {"cell": np.arange(5) + 5 * n, "day": day}, ("cell", "gene"))
        for n, day in enumerate(pd.date_range("2020", periods=2))
    ]
    days = days if named else [day.drop_vars("cell") for day in days]
    assert_variances(
        result := bigpca.pca(days, 2), whole := xr.concat(days, "cell", coords="different", compat="equals")
    )
    assert_array_equal(result.day, whole.day)


def test_a_list_with_time_last_is_projected_as_it_was_fitted(halves):
    result = bigpca.pca(parts := [part.T for part in halves], 2, observation_dim="time")
    assert_allclose(bigpca.project(result, parts), result.scores)


@pytest.mark.parametrize("steps", [[], [TopVariable(6)]])
def test_stacked_features_are_matched_by_the_names_of_their_levels(steps, rng, tmp_path):
    square = xr.DataArray(rng.normal(size=(20, 3, 3)), {"time": range(20), "y": range(3), "x": range(3)})
    one, other = square.stack(z=["y", "x"]), square.stack(z=["x", "y"])
    result = bigpca.pca(one, 2, steps=steps, out=tmp_path / "pcs.zarr")
    for fitted in (result, bigpca.open_result(tmp_path / "pcs.zarr")):
        assert_allclose(bigpca.project(fitted, other), result.scores)
    assert_variances(bigpca.pca([one[:10], other[10:]], 2), square)


def test_projecting_another_quantity_is_remarked_on(field, tmp_path):
    xr.Dataset({"t": field, "p": field}).to_netcdf(tmp_path / "both.nc")
    field.to_netcdf(tmp_path / "one.nc")
    result = bigpca.pca(tmp_path / "both.nc", 2, array="p")
    with pytest.warns(BigPCAWarning, match="no 'p', which the result was fitted on, so 't' was read"):
        bigpca.project(result, tmp_path / "one.nc")
    assert_allclose(bigpca.project(result, tmp_path / "one.nc", array="t"), result.scores)
    with pytest.warns(BigPCAWarning, match="is in 'degC', and the result was fitted in 'K'"):
        bigpca.project(result, field.assign_attrs(units="degC"))


def test_weights_and_masks_along_some_dimensions_of_the_observations(field):
    ensemble = xr.concat([field, field**2, field**3], pd.Index(["a", "b", "c"], name="member"))
    weights = xr.DataArray([3.0, 2, 1], {"member": ["c", "b", "a"]})
    result = bigpca.pca(
        ensemble, 2, observation_dim=["member", "time"], weights=weights, observations=field.time.dt.day <= 10
    )
    flat = bigpca.pca(ensemble[:, :10].values.reshape(30, -1), 2, weights=np.repeat([1, 2, 3], 10))
    assert_allclose(result.explained_variance, flat.explained_variance)
    members = bigpca.pca(list(ensemble[:, :10]), 2, observation_dim=["member", "time"], weights=weights)
    assert_allclose(members.scores, result.scores[:, :10])
    with pytest.raises(BigPCAError, match="no single entry for 'a'"):
        bigpca.pca(ensemble, 2, observation_dim=["member", "time"], weights=weights[:2])


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_batches_keep_their_labels(start, halves):
    (early, late), whole = halves, xr.concat(halves, "time")
    model = getattr(bigpca.PCA(2), start)(early)
    with pytest.raises(BigPCAError, match="in another order"):
        model.partial_fit(late[:, ::-1])
    assert_variances(model.partial_fit(late).result_, whole)
    assert_allclose(model.transform(whole[:, ::-1]), bigpca.PCA(2).fit_transform(whole), atol=1e-9)


def test_a_step_s_coordinate_is_not_confused_with_an_annotation_of_its_name(rng):
    bare = xr.DataArray(counts(40, 12), dims=("cell", "gene"))
    annotated = bare.assign_coords(library_size=("cell", rng.random(40)))
    steps = [FilterCells(min_genes=1), Log1p(), RegressOut("library_size")]
    result = bigpca.pca(bare, 2, steps=steps)
    assert_allclose(bigpca.project(result, annotated), result.scores, atol=1e-5)
    result = bigpca.pca(annotated, 2, steps=steps)
    assert_allclose(bigpca.project(result, annotated), result.scores, atol=1e-5)
    with pytest.raises(BigPCAError, match="needs the annotation 'library_size'"):
        bigpca.project(result, bare)


@pytest.mark.parametrize(("step", "applied"), [(Log1p(), np.log1p), (FilterGenes(1), np.asarray)])
def test_no_gap_in_counts_is_filled_with_less_than_zero(step, applied, rng):
    x = rng.poisson(np.exp(1 + 0.6 * rng.normal(size=(100, 2)) @ rng.normal(size=(2, 30)))).astype(float)
    x[rng.random(x.shape) < 0.1] = np.nan
    filled = bigpca.impute(x, 2).values
    assert filled.min() < 0
    assert_pca(result := bigpca.pca(x, 2, missing="impute", steps=[step]), applied(filled.clip(0)))
    assert_allclose(bigpca.project(result, x), result.scores, atol=1e-9)


def test_batches_in_other_units_or_with_numbered_columns_in_another_order(halves, rng):
    with pytest.warns(BigPCAWarning, match="is in 'degC'"):
        bigpca.PCA(2).partial_fit(halves[0]).partial_fit(halves[1].assign_attrs(units="degC"))
    model = bigpca.PCA(2).fit(spectra := pd.DataFrame(rng.normal(size=(9, 3)), columns=[400, 410, 420]))
    for call in (model.transform, model.partial_fit):
        with pytest.raises(BigPCAError, match="in another order"):
            call(spectra.iloc[:, ::-1])


def test_units_survive_conversion(halves, tmp_path):
    for name, part in zip(("K", "degC"), halves, strict=True):
        bigpca.convert(part.assign_attrs(units=name), tmp_path / f"{name}.zarr")
    with pytest.raises(BigPCAError, match="different units"):
        bigpca.pca(tmp_path / "*.zarr", 2)


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
def test_whole_numbers_that_name_the_cells_are_not_taken_for_positions(rng):
    table = pd.DataFrame(rng.normal(size=(30, 4)), columns=list("abcd"))
    result = bigpca.pca(ordered := table.sort_values("a"), 2)
    assert_allclose(bigpca.annotate(anndata.AnnData(ordered), result).obsm["X_pca"], result.scores)
    with pytest.raises(BigPCAError, match="in another order"):
        bigpca.annotate(anndata.AnnData(ordered), bigpca.pca(table, 2))


def test_a_result_may_be_sorted_along_its_input_features():
    table = pd.DataFrame(counts(30, 8), columns=list("hbgdecfa"))
    result = bigpca.pca(table, 2, steps=[Log1p(), TopVariable(5)])
    assert_allclose(bigpca.project(result.sortby("input_feature"), table), result.scores, atol=1e-9)
    with pytest.raises(BigPCAError, match="changed along input_feature"):
        bigpca.project(result.isel(input_feature=slice(3)), table)


@pytest.mark.parametrize("kind", [object, "category"])
def test_an_annotation_that_is_a_number_in_one_input_and_text_in_another(kind):
    x, parts = counts(20, 5), []
    for rows, batch in ((slice(10), [1, 2]), (slice(10, 20), ["1", "2"])):
        obs = pd.DataFrame({"batch": pd.Series(batch * 5, dtype=kind).array}, [f"c{i}" for i in range(20)[rows]])
        parts.append(anndata.AnnData(x[rows], obs))
    assert_pca(
        bigpca.pca(parts, 2, steps=[RegressOut("batch")]),
        x - np.tile([x[::2].mean(0), x[1::2].mean(0)], (10, 1)) + x.mean(0),
    )


def test_turned_tables_are_projected_as_a_list_and_named_as_their_pattern_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(counts(30, 8), [f"g{i}" for i in range(30)], list("abcdefgh"))
    table.iloc[:, :4].to_csv("lane1.csv")
    table.iloc[:, 4:].to_csv("lane2.csv")
    sheet = pd.DataFrame({"source": ["lane2.csv", "lane1.csv"], "site": ["y", "x"]})
    result = bigpca.pca("lane*.csv", 2, transpose=True, metadata=sheet)
    assert_array_equal(result.site, list("xxxxyyyy"))
    assert_allclose(bigpca.project(result, "lane*.csv"), result.scores)


def test_guesses_leave_ordinary_inputs_alone(field, rng, tmp_path):
    spectra = [pd.DataFrame(rng.normal(size=(30, 4)), columns=range(10, 14)) for _ in range(2)]
    with pytest.warns(BigPCAWarning, match="lacks 1 of"):
        scores = bigpca.project(bigpca.pca(spectra, 2), [table.iloc[:, 1:] for table in spectra], absent="mean")
    assert scores.shape == (60, 2)
    casts = [xr.DataArray(rng.normal(size=(n, 3)), {"station": n}, ("depth", "kind"), name=f"cast {n}") for n in (8, 9)]
    assert bigpca.pca(casts, 2).scores.shape == (17, 2)
    members = xr.concat([field[3], field[3] ** 2], "member", coords="minimal", compat="equals")
    assert bigpca.project(bigpca.pca(field, 2), members).sizes == {"member": 2, "component": 2}
    assert bigpca.pca([field[:9].assign_attrs(units=1), field[9:].assign_attrs(units=1.0)], 2).input_units == '["1"]'
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", data=counts(9, 4)).attrs["units"] = np.bytes_("°C".encode("latin-1"))
    assert_pca(bigpca.pca(path, 2), counts(9, 4))
