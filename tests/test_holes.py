"""A store that has lost chunks is refused, and one that omits chunks of the fill value is not."""

import shutil

import anndata
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import bigpca
from bigpca import BigPCAError
from bigpca.passes import opening
from tests.oracle import assert_pca, counts

LAYOUTS = {
    "plain": ({"chunks": (10, 4)}, "c/3/1"),
    "format 2": ({"chunks": (10, 4), "zarr_format": 2, "order": "F"}, "3.1"),
    "sharded": ({"chunks": (5, 2), "shards": (10, 4)}, "c/3/1"),
}
OPENERS = {
    "path": lambda path: path,
    "array": lambda path: zarr.open_array(path, mode="r"),
    "dask": lambda path: da.from_zarr(path) + 1,
    "zip": lambda path: shutil.make_archive(path, "zip", path),
    "list": lambda path: [path],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("opener", OPENERS)
@pytest.mark.parametrize("transpose", [False, True])
def test_a_lost_chunk_is_named_and_can_be_accepted(layout, opener, transpose, rng, tmp_path):
    (options, chunk), x = LAYOUTS[layout], rng.normal(10, 1, (95, 12))
    zarr.create_array(path := tmp_path / "x.zarr", data=x, **options)
    (path / chunk).unlink()
    data = OPENERS[opener](path)
    with pytest.raises(BigPCAError, match=f"lacks chunk {chunk}.*allow_holes=True"):
        bigpca.pca(data, 2, transpose=transpose)
    x[30:40, 4:8] = 0
    assert_pca(bigpca.pca(data, 2, transpose=transpose, allow_holes=True), x.T if transpose else x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_healthy_stores_fit(layout, rng, tmp_path):
    x = rng.normal(10, 1, (95, 12))
    x[:, :4] = 0  # Zero throughout.
    x[30:40, 4:8], x[51, 4:6], x[94, 6:8] = 0, 0, 0  # Zero elsewhere too, though hardly.
    zarr.create_array(path := tmp_path / "x.zarr", data=x, **LAYOUTS[layout][0])
    assert not (path / LAYOUTS[layout][1]).exists()
    assert_pca(bigpca.pca(path, 2), x)
    zarr.create_array(path := tmp_path / "single.zarr", data=(x := counts(20, 5) + np.eye(20, 5)), chunks=(1, 1))
    assert_pca(bigpca.pca(path, 2), x)


def test_every_reader_checks_but_only_the_chunks_that_it_needs(rng, tmp_path):
    field = xr.DataArray(rng.normal(10, 1, (40, 4, 6)), dims=("time", "lat", "lon"), name="t")
    field[:, :2] = np.nan  # Land.
    field.chunk(time=10, lat=2).to_zarr(path := tmp_path / "x.zarr", consolidated=False)
    result = bigpca.pca(path, 2)
    (path / "t/c/3/1/0").unlink()
    calls = (
        bigpca.moments,
        lambda data: bigpca.project(result, data),
        lambda data: bigpca.convert(data, tmp_path / "y"),
    )
    for call, data in zip(calls, (path, xr.open_zarr(path, consolidated=False).t, path), strict=True):
        with pytest.raises(BigPCAError, match="lacks chunk c/3/1/0"):
            call(data)
    assert_pca(bigpca.pca(path, 2, observations=range(30)), field.values[:30, 2:].reshape(30, -1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_chunk_that_goes_during_the_fit(layout, rng, tmp_path, monkeypatch):
    (options, chunk), check = LAYOUTS[layout], opening.checked_for_holes
    zarr.create_array(path := tmp_path / "x.zarr", data=counts(95, 12), **options)
    monkeypatch.setattr(
        opening, "checked_for_holes", lambda *arguments: (check(*arguments), (path / chunk).unlink())[0]
    )
    with pytest.raises(BigPCAError, match=f"chunk {chunk} .*absent"):
        bigpca.pca(path, 2)


@pytest.mark.parametrize("opener", ["path", "zip", "dask"])
def test_a_shard_that_was_written_in_part(opener, rng, tmp_path):
    array = zarr.create_array(
        path := tmp_path / "x.zarr", shape=(590, 20), chunks=(20, 20), shards=(200, 20), dtype="f8"
    )
    array[:500] = x = rng.normal(10, 1, (500, 20))
    with pytest.raises(BigPCAError, match="lacks part of chunk c/2/0, and 4 others"):
        bigpca.pca(OPENERS[opener](path), 2)
    assert_pca(bigpca.pca(path, 2, observations=range(500)), x)


def test_arrays_behind_slices_and_transposes(rng, tmp_path):
    for width in (50, 60):
        x = rng.normal(10, 1, (60, width))
        zarr.create_array(path := tmp_path / f"{width}.zarr", data=x, chunks=(20, width))
        (path / "c/0/0").unlink()
    with pytest.raises(BigPCAError, match="lacks chunk c/0/0"):
        bigpca.pca(da.from_zarr(tmp_path / "50.zarr")[:45], 2)
    x[:20] = 0  # Now they are features, and zero throughout.
    assert_pca(bigpca.pca(da.from_zarr(path).T, 2), x.T)


def test_a_converted_store_of_counts_is_known_to_be_whole(tmp_path):
    bigpca.convert(counts(50, 8), path := tmp_path / "x.zarr")
    (path / "values/c/0/0").unlink()
    with pytest.raises(BigPCAError, match="written whole"):
        bigpca.pca(path, 2)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("labels", [np.array(list("abcdefghijkl"), object), np.arange(12) + 0.5, np.arange(12)])
def test_a_lost_chunk_of_labels_is_refused(labels, zarr_format, rng, tmp_path):
    data = xr.DataArray(rng.normal(size=(12, 3)), {"sample": labels}, ("sample", "gene"))
    path, encoding = tmp_path / "x.zarr", {"sample": {"chunks": (4,)}}
    data.to_dataset(name="x").to_zarr(path, zarr_format=zarr_format, consolidated=False, encoding=encoding)
    assert bigpca.pca(path, 2)["sample"].values.tolist() == list(labels)
    (path / "sample" / ("1" if zarr_format == 2 else "c/1")).unlink()
    with pytest.raises(BigPCAError, match=r"sample lacks chunk (c/)?1, and so 4 labels"):
        bigpca.pca(path, 2)
    assert_pca(bigpca.pca(path, 2, allow_holes=True), data.values)


def test_numbers_show_by_their_order_and_repeats_whether_one_is_lost(rng, tmp_path):
    def fitted(labels, chunk, lose=None):
        data = xr.DataArray(rng.normal(size=(len(labels), 3)), {"step": labels}, ("step", "place"), name="x")
        data.to_zarr(path := tmp_path / "x.zarr", mode="w", consolidated=False, encoding={"step": {"chunks": (chunk,)}})
        (path / f"step/c/{lose}").unlink(missing_ok=True)
        return bigpca.pca(path, 2).step.values.tolist()

    assert fitted([0, 0, 0, 0, 1, 1, 1, 1], 2) == [0, 0, 0, 0, 1, 1, 1, 1]
    with pytest.raises(BigPCAError, match="lacks chunk c/4, and so 1 label"):
        fitted(list(range(100, 108)), 1, lose=4)


def test_a_label_of_zero_may_have_no_chunk(rng, tmp_path):
    data = xr.DataArray(rng.normal(size=(6, 3)), {"step": np.arange(6)}, ("step", "place"), name="x")
    data.to_zarr(path := tmp_path / "x.zarr", consolidated=False, encoding={"step": {"chunks": (1,)}})
    assert not (path / "step/c/0").exists()
    assert bigpca.pca(path, 2).step.values.tolist() == list(range(6))


@pytest.mark.parametrize("side", ["obs", "var"])
def test_lost_names_of_cells_or_genes_are_refused(side, rng, tmp_path):
    anndata.AnnData(rng.normal(size=(12, 5))).write_zarr(path := tmp_path / "x.zarr")
    for chunk in (path / side / "_index").rglob("0"):
        chunk.unlink()
    with pytest.raises(BigPCAError, match=f"{side}/_index.* lacks chunk"):
        bigpca.pca(path, 2)
