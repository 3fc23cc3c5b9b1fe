import inspect
import sys
from dataclasses import fields

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr

import bigpca
from bigpca import BigPCAError
from bigpca.options import Options


@pytest.mark.parametrize("solver", ["gram", "tsqr"])
@pytest.mark.parametrize("shape", [(90, 8), (8, 90)])
def test_gaps_are_counted_and_located(solver, shape, rng, tiny_tiles):
    x = rng.normal(280, 1, shape)
    x[:, 0] = np.nan  # Masked, so not counted.
    x[-1, -1], x[5, 3], x[6, 3], x[7, 2] = np.nan, np.nan, np.inf, -np.inf
    message = r"2 missing \(NaN\) values and 2 infinite values, in 3 features.*observation 5, feature 3\."
    with pytest.raises(BigPCAError, match=message):
        bigpca.pca(da.from_array(x, chunks=(7, 7)), 2, solver=solver)


@pytest.mark.parametrize("function", [bigpca.pca, bigpca.moments])
def test_one_nan_in_the_last_chunk_is_located_by_its_labels(function, rng):
    coords = {"time": pd.date_range("2000", periods=30), "lat": [10.0, 20.0], "lon": [5, 6, 7]}
    field = xr.DataArray(rng.normal(size=(30, 2, 3)), coords)
    field[-1, 1, 2] = np.nan
    with pytest.raises(BigPCAError, match=r"1 missing .*2000-01-30.*lat=20.0, lon=7"):
        function(field.chunk(time=7))


def test_a_feature_that_starts_late_is_not_land(rng, tiny_tiles):
    x = rng.normal(size=(100, 3))
    x[:50, 1] = np.nan
    with pytest.raises(BigPCAError, match="50 missing"):
        bigpca.pca(x)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.full((20, 5), 3), "no variance"),
        (np.full((5, 20), 0.1), "no variance"),
        (np.ones((1, 5)), "too few samples"),
        (np.full((4, 3), np.nan), "Every value"),
        (np.array([[1, np.inf], [2, np.inf]]), "2 infinite"),
        (np.array([[1e200, 1], [-1e200, 2]]), "overflow"),
        (np.array([[1e-170, 0], [-1e-170, 0]]), "underflow"),
        (np.ones(5), "two or more dimensions"),
        (np.ones((0, 5)), "none of them empty"),
        (np.ones((3, 3), complex), "real numbers"),
        (np.array([["a", "b"]] * 3), "real numbers"),
        ([[1, 2], [3, 4]], "numpy.array"),
        (scipy.sparse.eye_array(3, dtype=complex), "real numbers"),
        (scipy.sparse.coo_array(np.ones(3)), "observations by features"),
        ({1, 2}, "type set"),
        (da.eye(4, chunks=2).map_blocks(lambda block: block[:1], dtype=float), "chunks promise"),
        (np.ma.masked_equal([[1, 2], [3, 4], [5, 7]], 4), "1 missing"),
        (pd.DataFrame({"a": [1, 2], "b": ["3", "x"]}), "'b' has 'x' in row '1'.*features="),
        (pd.DataFrame({"a": pd.array([1, None, 2], "Int64")}), "1 missing"),
        ("nothing://bucket/x.zarr", "Cannot open"),
    ],
)
def test_unusable_data(data, message):
    with pytest.raises(BigPCAError, match=message):
        bigpca.pca(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 4}, "too many.*3 or fewer"),
        *[({"n_components": k}, "n_components") for k in (0, -1, 1.0, 2.5, True, "2")],
        *[({"memory": size}, "memory") for size in ("lots", "GB", 4, -1, float("nan"))],
        ({"solver": "magic"}, "'auto', 'gram', 'krylov', 'tsqr'"),
        ({"scale": "yes"}, "True, False"),
        ({"ddof": 9}, "too few"),
        ({"tol": 0}, "tol"),
        ({"observation_dim": "time"}, "axis number"),
        ({"observation_dim": 0, "transpose": True}, "transpose"),
        ({"array": "x"}, "single array"),
        ({"features": [1, 0, 1]}, "names or a mask"),
        ({"features": [7]}, "'7'"),
        ({"features": [True, False]}, "shape"),
        ({"observations": np.zeros(9, bool)}, "selects nothing"),
        ({"observations": "keep"}, "annotation"),
    ],
)
@pytest.mark.parametrize("function", [bigpca.pca, bigpca.plan])
def test_bad_options(function, options, message, rng):
    with pytest.raises(BigPCAError, match=message):
        function(rng.normal(size=(9, 3)), **options)


def test_too_many_components_once_land_is_known(rng):
    x = rng.normal(size=(9, 3))
    x[:, 0] = np.nan
    with pytest.raises(BigPCAError, match="2 or fewer"):
        bigpca.pca(x, 3)


def test_a_mistyped_path_suggests_the_right_one_and_creates_nothing(tmp_path):
    (tmp_path / "counts.zarr").mkdir()
    with pytest.raises(BigPCAError, match=r"Did you mean counts\.zarr"):
        bigpca.pca(tmp_path / "cuonts.zarr")
    with pytest.raises(BigPCAError, match="not a Zarr store"):
        bigpca.pca(tmp_path / "counts.zarr")
    assert [path.name for path in tmp_path.rglob("*")] == ["counts.zarr"]


@pytest.mark.parametrize("name", ["x.npy", "x.nc", "x.h5", "x.zip", "x.csv", "x.docx"])
@pytest.mark.parametrize("content", [b"", b"\x89not this format\xff"])
def test_a_file_in_another_format(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BigPCAError, match=name):
        bigpca.pca(tmp_path / name)


@pytest.mark.parametrize(("module", "name", "extra"), [("h5py", "x.h5", "hdf5"), ("netCDF4", "x.nc", "netcdf")])
def test_a_missing_extra_gives_the_install_command(module, name, extra, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).touch()
    with pytest.raises(BigPCAError, match=rf'pip install "bigpca\[{extra}\]"'):
        bigpca.pca(tmp_path / name)


def test_plan_and_pca_have_the_same_defaults():
    defaults = {field.name: field.default for field in fields(Options)}
    _, *parameters = inspect.signature(bigpca.pca).parameters.values()
    assert {p.name: p.default for p in parameters}.items() <= defaults.items()
