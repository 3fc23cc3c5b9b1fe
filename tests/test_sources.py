"""Each file format gives the same answer, keeps its labels, and says when it is damaged."""

import shutil

import dask.array as da
import h5py
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec

import bigpca
from bigpca import BigPCAError
from bigpca.sources import hdf5
from tests.oracle import assert_pca

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata", "ignore:variable None has data")

LAYOUTS = {
    "zstd": {},
    "checksum": {"compressors": ZstdCodec(checksum=True)},
    "raw": {"compressors": None},
    "gzip": {"compressors": GzipCodec()},
    "blosc": {"compressors": BloscCodec()},
    "crc": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "big-endian": {"serializer": BytesCodec(endian="big")},
    "transposed": {"filters": TransposeCodec(order=(1, 0))},
    "sharded": {"shards": (40, 10)},
    "v2": {"zarr_format": 2},
    "v2-blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "v2-zlib": {"zarr_format": 2, "compressors": numcodecs.Zlib()},
    "v2-fortran": {"zarr_format": 2, "order": "F"},
    "v2-nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
}


@pytest.fixture
def x(rng):
    return rng.normal(10, 1, (70, 9))


@pytest.fixture
def field(rng):
    values = rng.normal(280, 3, (20, 4, 5))
    values[:, 0, :2] = np.nan
    coords = {
        "time": pd.date_range("2001", periods=20, freq="MS"),
        "lat": ("lat", np.arange(4) * 10, {"units": "degrees_north", "bounds": "lat_bounds"}),
        "lon": np.linspace(0, 40, 5),
        "season": ("time", np.array(["wet", "dry"] * 10, object)),
    }
    return xr.Dataset(
        {"sst": (("time", "lat", "lon"), values), "lat_bounds": (("lat", "two"), np.zeros((4, 2)))}, coords
    )


def assert_field(result, sst):
    assert result.components.dims == ("component", "lat", "lon")
    assert result.scores.dims == ("time", "component")
    for name in ("time", "lat", "lon", "season"):
        assert_array_equal(result[name], sst[name])
    assert result.lat.attrs == {"units": "degrees_north"}
    assert_array_equal(result.components[0].isnull(), sst[0].isnull())
    assert_pca(result, sst.values[:, sst[0].notnull().values])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("chunks", [(20, 10), (20, 5)])
def test_zarr_layouts(layout, chunks, x, tmp_path, tiny_tiles):
    x[19:40] = 0  # Zarr leaves these chunks out.
    array = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=chunks, **LAYOUTS[layout])
    assert_pca(bigpca.pca(tmp_path / "x.zarr"), x)
    assert_pca(bigpca.pca(array, transpose=True, allow_holes=True), x.T)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("row", [1, 3], ids=["inner", "padded"])
@pytest.mark.parametrize("lost", [0.5, 0.01, 1])
def test_a_chunk_cut_short_is_named(layout, row, lost, x, tmp_path, tiny_tiles):
    array = zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(20, 10), **LAYOUTS[layout])
    key = array.metadata.encode_chunk_key((row // 2 if layout == "sharded" else row, 0))
    file = tmp_path / "x.zarr" / key
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * (1 - lost))])
    with pytest.raises(BigPCAError, match=rf"chunk {key} .*x\.zarr"):
        bigpca.pca(tmp_path / "x.zarr")


def test_a_damaged_chunk_behind_dask_is_named(x, tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(20, 9))
    (tmp_path / "x.zarr/c/2/0").write_bytes(b"damaged")
    with pytest.raises(BigPCAError, match=r"chunk \(2, 0\)"):
        bigpca.pca(da.from_zarr(tmp_path / "x.zarr") + 1)
    with pytest.raises(BigPCAError, match=r"chunk c/2/0 of .*x\.zarr"):
        bigpca.pca(da.from_zarr(str(tmp_path / "x.zarr")))


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_groups(version, x, tmp_path):
    group = zarr.create_group(tmp_path / "g.zarr", zarr_format=version)
    group.create_array("deep/counts", data=x)
    group.create_array("depth", data=np.arange(70))
    assert_pca(bigpca.pca(tmp_path / "g.zarr"), x)
    group.create_array("logs", data=np.log(x))
    with pytest.raises(BigPCAError, match=r"'deep/counts', 'logs'.*array="):
        bigpca.pca(tmp_path / "g.zarr")
    with pytest.raises(BigPCAError, match=r"no array 'log'.*'logs'"):
        bigpca.pca(group, array="log")
    assert_pca(bigpca.pca(group, array="logs"), np.log(x))
    assert_pca(bigpca.pca(tmp_path / "g.zarr/deep/counts"), x)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("form", ["group", "array", "zip", "zipped folder", "dataset", "lazy", "unchunked"])
def test_xarray_stores(version, form, field, tmp_path):
    field.chunk(time=6, lon=3).to_zarr(path := tmp_path / "f.zarr", zarr_format=version)
    data = {
        "group": lambda: path,
        "array": lambda: path / "sst",
        "zip": lambda: shutil.make_archive(path, "zip", path),
        "zipped folder": lambda: shutil.make_archive(path, "zip", tmp_path, "f.zarr"),
        "dataset": lambda: field,
        "lazy": lambda: xr.open_zarr(path).sst,
        "unchunked": lambda: xr.open_zarr(path, chunks=None).sst,
    }[form]()
    assert_field(bigpca.pca(data, 3), field.sst)


def test_zeros_in_a_format_2_store_are_values(rng, tmp_path):
    counts = rng.poisson(1, (30, 4))
    group = zarr.create_group(tmp_path / "g.zarr", zarr_format=2)
    group.create_array("counts", data=counts, fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["cell", "gene"]})
    group.create_array("gene", data=np.arange(4), fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["gene"]})
    result = bigpca.pca(tmp_path / "g.zarr")
    assert_pca(result, counts)
    assert result.gene.values.tolist() == [0, 1, 2, 3]


GZIP = {"chunks": (16, 4), "compression": "gzip"}
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -9999}


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("encoding", [PACKED, {"_FillValue": 1e20}])
def test_packed_and_filled_zarr(version, encoding, field, tmp_path):
    field.to_zarr(tmp_path / "f.zarr", zarr_format=version, encoding={"sst": encoding})
    assert_field(bigpca.pca(tmp_path / "f.zarr", 3), xr.open_zarr(tmp_path / "f.zarr").sst.load())


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF4"])
@pytest.mark.parametrize("encoding", [{}, PACKED])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_netcdf(form, encoding, unlimited, field, tmp_path, tiny_tiles):
    field.to_netcdf(path := tmp_path / "f.NC", format=form, encoding={"sst": encoding}, unlimited_dims=unlimited)
    assert_field(bigpca.pca(path, 3), xr.load_dataset(path, engine="netcdf4").sst)
    (short := tmp_path / "short.nc").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(BigPCAError, match=r"short\.nc"):
        bigpca.pca(short, 3)


def test_netcdf_groups_and_unwritten_values(x, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        group = file.createGroup("run")
        group.createDimension("time", 70)
        group.createDimension("station", 10)
        group.createVariable("level", "f8", ("time", "station"))[:, :9] = x
    result = bigpca.pca(tmp_path / "f.nc")
    assert result.center[9].isnull()
    assert_pca(result, x)


@pytest.mark.parametrize("layout", [{}, GZIP, GZIP | {"shuffle": True}, GZIP | {"fletcher32": True}])
@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
def test_hdf5(layout, dtype, x, tmp_path, tiny_tiles, monkeypatch):
    monkeypatch.setattr(hdf5, "_WORTH_INFLATING", 0)
    x[64:] = 5
    with h5py.File(tmp_path / "x.h5", "w") as file:
        data = file.create_dataset("run/x", x.shape, dtype, fillvalue=5, **layout)
        data[:64] = x[:64]
        file["genes"] = [f"g{number}" for number in range(9)]
        file["genes"].make_scale()
        data.dims[1].attach_scale(file["genes"])
    result = bigpca.pca(tmp_path / "x.h5")
    assert_pca(result, x)
    assert result.feature[8] == "g8"


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_without_dimension_names_does_not_hide_the_rest(version, field, tmp_path):
    field.to_zarr(path := tmp_path / "f.zarr", zarr_format=version, encoding={"sst": PACKED})
    expected = xr.open_zarr(path).sst.load()
    zarr.open_group(path).create_array("extra", data=np.arange(3))
    assert_field(bigpca.pca(path, 3), expected)
    alone = bigpca.pca(shutil.copytree(path / "sst", tmp_path / "alone"), 3)
    assert_pca(alone, expected.values[:, expected[0].notnull().values])


@pytest.mark.parametrize("form", ["nc", "h5", "zarr"])
@pytest.mark.parametrize("attrs", [{"missing_value": -9999.0}, {"valid_range": [0, 50]}, {"valid_min": 0}])
def test_marked_gaps_are_never_read_as_values(form, attrs, x, tmp_path):
    path, stored = tmp_path / f"x.{form}", np.column_stack([x, np.full(70, -9999)]).astype("f4")
    if form == "nc":
        xr.DataArray(stored, name="x", attrs=attrs).to_netcdf(path, encoding={"x": {"_FillValue": None}})
    elif form == "h5":
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=stored).attrs.update(attrs)
    else:
        zarr.create_array(path, data=stored, attributes=attrs)
    result = bigpca.pca(path)
    assert result.center[9].isnull()
    assert_pca(result, stored[:, :9])


def test_unsigned_bytes(tmp_path):
    values = np.array([[200, 3, 253], [140, 9, 251], [7, 250, 255]], "u1")
    with h5py.File(tmp_path / "x.h5", "w") as file:
        attrs = {"_Unsigned": np.bytes_("true"), "valid_range": np.array([0, 250], "u1").view("i1")}
        file.create_dataset("x", data=values.view("i1")).attrs.update(attrs)
    assert_pca(bigpca.pca(tmp_path / "x.h5"), values[:, :2])


def test_odd_coordinates_do_not_spoil_each_other(x, tmp_path):
    coords = {
        "t": ("t", np.arange(70), {"units": "months since 2000-01-01"}),
        "day": ("t", pd.date_range("2000", periods=70)),
        "sex": ("t", np.array([b"M", b"F"] * 35)),
    }
    xr.Dataset({"x": (("t", "f"), x)}, coords).to_zarr(tmp_path / "x.zarr", zarr_format=2)
    result = bigpca.pca(tmp_path / "x.zarr")
    for name, (_, values, *_) in coords.items():
        assert_array_equal(result[name], values)


def test_unwritten_packed_records_are_gaps(x, tmp_path):
    with netCDF4.Dataset(tmp_path / "f.nc", "w") as file:
        file.createDimension("time", 72)
        file.createDimension("station", 9)
        level = file.createVariable("level", "i2", ("time", "station"))
        level.scale_factor = 0.01
        level[:70] = x
    with pytest.raises(BigPCAError, match="18 missing"):
        bigpca.pca(tmp_path / "f.nc")


def test_memory_maps(x, tmp_path):
    np.save(tmp_path / "x.npy", x)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    assert_pca(bigpca.pca(mapped), x)
    assert_pca(bigpca.pca(mapped[5:, 2:]), x[5:, 2:])
    assert_pca(bigpca.pca(mapped[5:].T), x[5:].T)
    (tmp_path / "short.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-8])
    with pytest.raises(BigPCAError, match=r"short\.npy"):
        bigpca.pca(tmp_path / "short.npy")


def test_masked_arrays_and_the_input_stay_as_they_were(x):
    masked = np.ma.masked_array(x.copy(), np.broadcast_to(np.arange(9) == 2, x.shape))
    assert_pca(bigpca.pca(masked), np.delete(x, 2, axis=1))
    assert_array_equal(masked.data, x)
    unknown = (lazy := da.from_array(x, chunks=20))[lazy[:, 0] > 10]
    bigpca.pca(unknown, scale=True)
    assert np.isnan(unknown.shape[0])


def test_subsets_of_a_table(x):
    table = pd.DataFrame(x[:, :3], index=[f"s{i}" for i in range(70)], columns=["a", "b", "c"])
    keep = table.a > 10
    for observations in (keep, keep.sort_values(), keep.to_numpy(), list(table.index[keep][::-1])):
        result = bigpca.pca(table, observations=observations, features=["c", "a"])
        assert result.observation.values.tolist() == list(table.index[keep])
        assert_pca(result, table.loc[keep, ["a", "c"]])
    assert_pca(bigpca.pca(table.assign(keep=keep), observations="keep"), table[keep])
    result = bigpca.pca(table.assign(group=pd.Categorical(["u", "v"] * 35)), features=["a", "b"])
    assert result.scores.sel(observation="s1").group == "v"


def test_subsets_of_a_field(field):
    field["wet"], north = field.season == "wet", field.lat > 5
    result = bigpca.pca(field, 2, observations="wet", features=north)
    assert_array_equal(result.time, field.time[::2])
    assert result.components.sel(lat=0).isnull().all()
    assert_pca(result, field.sst.values[::2, 1:].reshape(10, -1))
    by_date = bigpca.pca(
        field.sst.transpose("lon", "time", "lat"), observation_dim="time", observations=["2001-01-01", "2001-03-01"]
    )
    assert_allclose(by_date.center.T, field.sst[[0, 2]].mean("time"))
