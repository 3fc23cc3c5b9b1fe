"""Whatever a format's own library writes and reads back, bigpca reads alike."""

import io
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import anndata
import bed_reader
import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from distributed import Client
from pyarrow import parquet

import bigpca

X = np.random.default_rng(0).normal(size=(64, 40)) * np.geomspace(5, 0.5, 40)
NAMES = [f"g{number}" for number in range(40)]


def assert_fits(data, values, **options):
    expected = np.linalg.svdvals(values - values.mean(axis=0))[:3]
    np.testing.assert_allclose(bigpca.pca(data, 3, **options).singular_values, expected, rtol=1e-9)


def halves():
    """The second has its features in reverse, so stacking is right only by name."""
    whole = xr.Dataset({"v": (("t", "f"), X)}, {"f": NAMES})
    return whole.isel(t=slice(32)), whole.isel(t=slice(32, None), f=slice(None, None, -1))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_group_inherits_coordinates(suffix, tmp_path):
    paths = [tmp_path / f"{name}{suffix}" for name in "ab"]
    for path, half in zip(paths, halves(), strict=True):
        tree = xr.DataTree.from_dict({"/": half[["f"]], "/child": half})
        (tree.to_netcdf if suffix == ".nc" else tree.to_zarr)(path)
    assert_fits(paths, X, array="child/v")
    if suffix == ".zarr":
        assert_fits([path / "child" / "v" for path in paths], X)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("listed", [True, False], ids=["consolidated", "by-name"])
def test_labels_come_from_a_server_that_lists_nothing(listed, tmp_path):
    class Handler(SimpleHTTPRequestHandler):
        def list_directory(self, path):
            self.send_error(404)

        def log_message(self, *arguments):
            pass

    for name, half in zip("ab", halves(), strict=True):
        half.assign_coords(f=half.f.astype(object)).to_zarr(tmp_path / f"{name}.zarr", consolidated=listed)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            assert_fits([f"http://127.0.0.1:{server.server_port}/{name}.zarr/v" for name in "ab"], X)
        finally:
            server.shutdown()


def test_an_open_file_is_not_confused_with_another_of_its_name(tmp_path, monkeypatch):
    for name, values in (("a", X), ("b", 5 * X)):
        (tmp_path / name).mkdir()
        anndata.AnnData(sp.csr_matrix(values)).write_h5ad(tmp_path / name / "x.h5ad")
        np.save(tmp_path / name / "x.npy", values)
    monkeypatch.chdir(tmp_path / "a")
    backed, mapped = anndata.read_h5ad("x.h5ad", backed="r"), np.load("x.npy", mmap_mode="r")
    os.chdir(tmp_path / "b")
    (tmp_path / "b" / "x.npy").replace(tmp_path / "a" / "x.npy")
    assert_fits(backed, X)
    assert_fits(mapped, X)


@pytest.mark.parametrize("opening", [{"driver": "core", "backing_store": False}, {"locking": False}, None])
def test_hdf5_files_that_no_name_leads_to(opening, tmp_path):
    with h5py.File(io.BytesIO() if opening is None else tmp_path / "x.h5", "w", **(opening or {})) as file:
        assert_fits(file.create_dataset("x", data=X), X)


def test_hdf5_links_types_and_sparse_groups(tmp_path):
    twelve_bits, counts = h5py.h5t.STD_I16LE.copy(), (X * 50).astype(np.int16)
    twelve_bits.set_precision(12)
    with h5py.File(tmp_path / "far.h5", "w") as file:
        file["far"] = X
    with h5py.File(path := tmp_path / "x.h5", "w") as file:
        file["x"], file["soft"], file["named type"] = X, h5py.SoftLink("/x"), np.dtype("f4")
        file["external"] = h5py.ExternalLink("far.h5", "/far")
        file.create_dataset("packed", X.shape, h5py.Datatype(twelve_bits), chunks=X.shape, compression="gzip")[:] = (
            counts
        )
        anndata.io.write_elem(file, "sparse", sp.csr_matrix(X))
    for name, values in {"x": X, "soft": X, "external": X, "sparse": X, "packed": counts}.items():
        assert_fits(path, values, array=name)


def test_a_dask_array_keeps_its_shape_when_its_store_grows(tmp_path):
    stored = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(16, 40))
    lazy = da.from_zarr(stored)
    stored.append(3 * X)
    assert_fits(lazy, X)


def test_a_rechunking_between_workers():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with Client(processes=False, protocol="tcp://", n_workers=2, threads_per_worker=1, **loopback):
        assert_fits(da.from_array(X, chunks=(64, 5)).rechunk((8, 40), method="p2p"), X)


@pytest.mark.parametrize(
    "attrs",
    [{"units": "days"}, {"units": "months since 1960-01-01"}, {"units": "days since 1960-01-01"}, {"scale_factor": 2}],
)
@pytest.mark.parametrize("dtype", [int, float])
def test_numbers_stay_numbers_in_a_stored_result(attrs, dtype, tmp_path):
    data = xr.DataArray(X, {"lead": ("lead", np.arange(40, dtype=dtype), attrs)}, ("t", "lead"))
    bigpca.pca(data, 2, out=tmp_path / "pcs.zarr")
    xr.testing.assert_identical(bigpca.open_result(tmp_path / "pcs.zarr").lead, data.lead)


def test_genotypes_stored_person_by_person(tmp_path):
    calls = np.random.default_rng(0).integers(3, size=(9, 30)).astype(float)
    bed_reader.to_bed(path := tmp_path / "x.bed", calls)
    codes = np.pad(np.array([3, 2, 0], np.uint8)[calls.astype(int)], ((0, 0), (0, 2))).reshape(9, -1, 4)
    path.write_bytes(b"l\x1b\0" + (codes << np.arange(0, 8, 2, np.uint8)).sum(axis=2, dtype=np.uint8).tobytes())
    try:
        bed_reader.open_bed(path).read()
    except ValueError:
        pytest.skip("this bed-reader reads only files that are stored SNP by SNP")
    assert_fits(path, calls)


def test_parquet_whose_index_was_left_out(tmp_path):
    table = pa.Table.from_pandas(pd.DataFrame(X, [f"r{number}" for number in range(64)], NAMES))
    parquet.write_table(table.select(NAMES), path := tmp_path / "a b.parquet")
    assert_fits(path.as_uri(), X)
