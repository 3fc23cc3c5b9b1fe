"""Labels, the stored format, and what may be overwritten."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError
from bigpca.result import storage, stored_scores
from tests.oracle import assert_pca


@pytest.fixture
def x(rng):
    return rng.normal(size=(40, 6))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "pcs.zarr"


@pytest.fixture
def cube(rng):
    coords = {"time": pd.date_range("2020", periods=12), "site": ["Åre", "007"], "depth": [1.5, 3, 9], "run": "first"}
    array = xr.DataArray(rng.normal(size=(12, 2, 3)), coords, ("time", "site", "depth"))
    return array.assign_coords(area=(("site", "depth"), np.ones((2, 3))), late=("time", np.arange(12) > 5))


def test_the_result_is_a_plain_dataset(x, tmp_path):
    result = bigpca.pca(x, 2, ddof=0)
    assert {name: variable.dims for name, variable in result.items()} == {
        "components": ("component", "feature"),
        "scores": ("observation", "component"),
        **dict.fromkeys(
            ["explained_variance", "explained_variance_ratio", "singular_values", "relative_error"], ("component",)
        ),
        **dict.fromkeys(["center", "scale", "feature_variance"], ("feature",)),
        "total_variance": (),
    }
    assert result.component.values.tolist() == [1, 2]
    assert_allclose(result.feature_variance, x.var(axis=0))
    assert json.loads(json.dumps(result.attrs))["format_version"] == 1
    assert json.loads(result.attrs["options"])["ddof"] == 0
    result.to_netcdf(tmp_path / "pcs.nc")
    assert_allclose(bigpca.project(xr.load_dataset(tmp_path / "pcs.nc"), x), result.scores)


@pytest.mark.parametrize("scores", [True, False])
@pytest.mark.parametrize("rows", [12, 4])
def test_saving_loses_nothing(cube, out, tmp_path, scores, rows):
    result = bigpca.pca(cube[:rows], 3, scores=scores)
    bigpca.save(result, out)
    xr.testing.assert_identical(bigpca.open_result(out), result)
    xr.testing.assert_identical(bigpca.pca(cube[:rows], 3, scores=scores, out=tmp_path / "streamed.zarr"), result)
    xr.testing.assert_identical(bigpca.open_result(tmp_path / "streamed.zarr"), result)
    bigpca.save(bigpca.open_result(out), out, overwrite=True)
    xr.testing.assert_identical(bigpca.open_result(out), result)


def test_a_new_process_needs_only_xarray_to_read_and_bigpca_to_project(cube, out, tmp_path):
    bigpca.pca(cube, 3, out=out)
    cube.to_netcdf(tmp_path / "cube.nc")
    script = """
import sys, xarray as xr
stored = xr.open_zarr("pcs.zarr")
assert stored.scores.sel(time="2020-01-12").late and stored.components.sel(site="Åre").shape == (3, 3)
assert "bigpca" not in sys.modules
import bigpca
xr.testing.assert_allclose(bigpca.project(bigpca.open_result("pcs.zarr"), "cube.nc"), stored.scores)
"""
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", script], cwd=tmp_path, check=True)


def test_scores_stream_across_chunks_and_tasks(rng, out, tiny_tiles, monkeypatch):
    monkeypatch.setattr(storage, "_CHUNK_BYTES", 7 * 3 * 8)
    x = rng.normal(size=(200, 5))
    rows = rng.random(200) < 0.8
    for data in (x, da.from_array(x, chunks=((1, 2, 0, 3, 94, 100), 5))):
        assert_pca(bigpca.pca(data, 3, observations=rows, out=out, overwrite=True), x[rows])


def test_awkward_names_and_labels_survive(x, out):
    index = pd.MultiIndex.from_product([["a", "b"], range(20)], names=["scale", "visit"])
    table = pd.DataFrame(x, index=index, columns=list("uvwxyz")).assign(
        **{
            "cell type": pd.Categorical(["T", None] * 20),
            "mg/l": "low",
            "scores": "s",
            "feature": "f",
            "when": pd.date_range("2020", periods=40, tz="Europe/Paris"),
            "month": pd.period_range("2020-01", periods=40, freq="M"),
        }
    )
    bigpca.pca(table, 2, features=list("uvwxyz"), out=out)
    result = bigpca.open_result(out)
    assert set(result.coords) == {
        *("observation", "feature", "component", "scale_", "visit"),
        *("cell type", "mg_l", "scores_", "feature_", "when", "month"),
    }
    assert result["cell type"][0] == "T" and result["cell type"][1].isnull()
    assert result.when[0] == np.datetime64("2019-12-31T23")
    assert result.scores.sel(scale_="b").shape == (20, 2)


def test_a_pca_of_scores(x):
    scores = bigpca.pca(x, 4).scores
    result = bigpca.pca(scores, 2)
    assert result.components.dims == ("component", "component_")
    assert_allclose(bigpca.project(result, scores), result.scores)


def test_an_earlier_result_is_replaced_only_on_request(x, out):
    bigpca.pca(x, 2, out=out)
    with pytest.raises(BigPCAError, match="overwrite=True"):
        bigpca.pca(x, 3, out=out)
    assert bigpca.pca(x, 3, out=out, overwrite=True).scores.shape == (40, 3)
    assert [path.name for path in out.parent.iterdir()] == ["pcs.zarr"]


@pytest.mark.parametrize("failure", [OSError("No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("step", [(xr.Dataset, "to_zarr"), (Path, "replace")])
def test_a_failed_run_leaves_the_earlier_result(failure, step, x, out, monkeypatch):
    earlier = bigpca.pca(x, 2, out=out).compute()

    original = getattr(*step)

    def fail(subject, *arguments, **options):
        if isinstance(subject, Path) and subject.is_file():  # Zarr's own renames.
            return original(subject, *arguments, **options)
        raise failure

    with monkeypatch.context() as patch, pytest.raises((BigPCAError, KeyboardInterrupt)):
        patch.setattr(*step, fail)
        bigpca.pca(2 * x, 3, out=out, overwrite=True)
    xr.testing.assert_identical(bigpca.open_result(out), earlier)
    assert [path.name for path in out.parent.iterdir()] == ["pcs.zarr"]


def test_nothing_else_is_ever_replaced(x, out, tmp_path):
    xr.Dataset({"x": (("a", "b"), x)}).to_zarr(data := tmp_path / "data.zarr", consolidated=False)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "link").symlink_to(data)
    bigpca.pca(data, 2, out=out)
    shutil.copytree(out, shared := tmp_path / "shared.zarr")
    (shared / "notes.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    attempts = [
        (data, target) for target in (data, data / "inner", tmp_path, tmp_path / "link", tmp_path / "notes.txt")
    ]
    attempts += [(x, data), (x, shared), (bigpca.open_result(out).scores, out), (out / "scores", out)]
    for source, target in attempts:
        with pytest.raises(BigPCAError, match=r"another (output )?path"):
            bigpca.pca(source, 1, out=target, overwrite=True)
    with pytest.raises(BigPCAError, match="input"):
        bigpca.save(bigpca.pca(data, 1), data / "inner")
    with pytest.raises(BigPCAError, match="fitted result"):
        bigpca.project(bigpca.open_result(out), x, out=out, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


def test_lazy_inputs_and_added_arrays_are_not_replaced(x, out, monkeypatch):
    monkeypatch.setattr(stored_scores, "_SMALL", 0)
    result = bigpca.pca(x, 2, out=out)
    for source in (da.from_zarr(out / "scores") + 1, result.scores * 2, xr.open_zarr(out).scores * 2):
        with pytest.raises(BigPCAError, match="would change the input"):
            bigpca.pca(source, 1, out=out, overwrite=True)
    with pytest.raises(BigPCAError, match="inside the result"):
        bigpca.pca(x, 1, out=out / "scores" / "inner")
    zarr.open_group(out).create_array("umap", data=x)
    with pytest.raises(BigPCAError, match="'umap'"):
        bigpca.plan(x, 1, out=out, overwrite=True)


def test_scores_never_come_from_another_result(x, out, monkeypatch):
    small = bigpca.pca(x, 2, out=out)
    monkeypatch.setattr(stored_scores, "_SMALL", 0)
    large = bigpca.open_result(out)
    latest = bigpca.pca(2 * x, 2, out=out, overwrite=True)
    assert_pca(small, x)
    with pytest.raises(BigPCAError, match="was replaced"):
        large.load()
    (out / "scores/c/0/0").write_bytes(b"short")
    with pytest.raises(BigPCAError, match="chunk c/0/0"):
        latest.load()
    shutil.rmtree(out)
    with pytest.raises(BigPCAError, match="removed"):
        latest.load()


def test_only_whole_results_of_a_known_version_open(x, out, tmp_path):
    with pytest.raises(BigPCAError, match="not a bigpca result"):
        bigpca.open_result(tmp_path)
    with pytest.raises(BigPCAError, match="not a bigpca result"):
        bigpca.save(xr.Dataset(), out)
    bigpca.pca(x, 2, out=out)
    (out / "scores/c/0/0").unlink()
    with pytest.raises(BigPCAError, match="damaged: scores has 0 of its 1 chunks"):
        bigpca.open_result(out)
    (out / "zarr.json").write_text(
        (out / "zarr.json").read_text().replace('"format_version": 1', '"format_version": 9')
    )
    with pytest.raises(BigPCAError, match=r"version 9.*Upgrade"):
        bigpca.open_result(out)


def test_a_result_stored_in_format_1_opens_whole(tmp_path):
    """The archive was written by the first release, and must never be written again."""
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-1.zip", tmp_path)
    result = bigpca.open_result(tmp_path)
    x = np.arange(48.0).reshape(8, 2, 3) ** 2 % 13
    x[:, 0, 0] = np.nan
    assert_pca(result, x.reshape(8, 6)[:, 1:], scale=True)
    assert_array_equal(result.time, pd.date_range("2020", periods=8))
    assert result.site.values.tolist() == ["Åre", "007"]
    assert result["crew name"].values.tolist() == ["a", "b"] * 4
    assert_allclose(bigpca.project(result, x), result.scores)


def test_a_result_stored_in_format_2_opens_whole(tmp_path):
    """The archive was written by release 0.2.0, and must never be written again."""
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-2.zip", tmp_path)
    result = bigpca.open_result(tmp_path)
    table = pd.DataFrame(np.arange(120.0).reshape(12, 10) ** 2 % 23, list("abcdefghijkl"), ["MT-1", *"ABCDEFGHI"])
    sheet = pd.DataFrame({"lane": pd.Categorical(["x", "y", "y"] * 4)}, table.index)
    scores = bigpca.project(result, table.iloc[:, ::-1], metadata=sheet)
    assert_allclose(scores.sel(observation=result.observation.values), result.scores, atol=1e-12)
    assert (result.format_version, result.sizes["feature"], result.lane.attrs["categories"]) == (2, 5, ["x", "y"])
    assert result.sizes["observation"] < 12 and len(json.loads(result.steps)) == 11
    assert_array_equal(scores.library_size, table.sum(axis=1))


def test_a_result_stored_in_format_3_opens_whole(tmp_path):
    """The archive was written by release 0.2.0, and must never be written again."""
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format-3.zip", tmp_path)
    result = bigpca.open_result(tmp_path)
    table = pd.DataFrame(np.arange(120.0).reshape(12, 10) ** 2 % 23, list("abcdefghijkl"), list("ABCDEFGHIJ"))
    assert_allclose(bigpca.project(result, table), result.scores, atol=1e-12)
    assert_allclose(np.corrcoef(result.scores.T), result.component_correlation, atol=1e-12)
    assert (result.format_version, json.loads(result.attrs["rotation"])["method"]) == (3, "promax")
