import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import bigpca
from bigpca.cli import main, tables
from tests.oracle import assert_pca


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, status=0):
        with pytest.raises(SystemExit) as end:
            main(line.split())
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed

    return command


@pytest.fixture
def table(rng, tmp_path):
    names = ["=1+1", "[red]x", *(f"s{i}" for i in range(68))]
    table = pd.DataFrame(rng.normal(size=(70, 60)), names, [f"g{j}" for j in range(60)])
    table.to_csv(tmp_path / "x.csv")
    return table


@pytest.mark.parametrize(
    ("flags", "count"), [("", 50), ("-k 3", 3), ("-k all", 60), ("-k 0.01", 1), ("--features g1,g2", 2)]
)
def test_fit_counts(flags, count, run, table):
    printed = run(f"fit x.csv -o pcs.zarr {flags}")
    result = bigpca.open_result("pcs.zarr")
    assert result.sizes["component"] == count
    assert f"{float(result.explained_variance_ratio[0]):.2%}" in printed.out
    assert not printed.err


def test_fit_passes_its_flags_on(run, table, tmp_path):
    (tmp_path / "genes.txt").write_text("\n".join(table.columns[:20]))
    printed = run(
        "fit x.csv -o pcs.zarr --transpose --observations @genes.txt "
        "--scale --no-center --ddof 0 --solver tsqr --progress"
    )
    result = bigpca.open_result("pcs.zarr")
    assert result.attrs["solver"] == "tsqr"
    assert_pca(result, table.T[:20], center=False, scale=True, ddof=0)
    assert "100%" in printed.err


def test_plan_writes_nothing(run, table, tmp_path):
    assert "70 observations x 60 features" in run("plan x.csv -o pcs.zarr --memory 1GB").out
    assert not (tmp_path / "pcs.zarr").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit y.csv", "Did you mean x.csv?"),
        ("fit x.csv -k 99", "--n-components 99 is too many"),
        ("fit x.csv -k many", "-k many"),
        ("fit x.csv -o pcs.zarr", "Set --overwrite"),
        ("fit x.csv -o out.csv", "export"),
        ("fit x.csv --memory 1MB", "Set --memory "),
        ("fit x.csv --features @none.txt", "none.txt"),
        ("fit x.csv --workers 2 --scheduler tcp://127.0.0.1:1", "only one"),
        ("export pcs.zarr -o x.csv", "--overwrite"),
        ("export pcs.zarr -o x.xlsx", ".parquet"),
        ("export x.csv -o y.csv", "not a bigpca result"),
        ("project pcs.zarr x.csv -o x.csv --overwrite", "would change the input"),
    ],
)
def test_an_error_is_one_line_and_status_2(line, message, run, table):
    run("fit x.csv -o pcs.zarr")
    (error,) = run(line, status=2).err.splitlines()
    assert message in error


def test_export_and_project(run, table, monkeypatch):
    monkeypatch.setattr(tables, "_BLOCK", 50)
    run("fit x.csv -o pcs.zarr -k 3")
    result = bigpca.open_result("pcs.zarr")
    for line in (
        "export pcs.zarr -o scores.csv",
        "export pcs.zarr -o scores.parquet",
        "export pcs.zarr -o components.tsv --table components",
        "export pcs.zarr -o variances.csv --table variances",
        "project pcs.zarr x.csv -o new.zarr",
        "project pcs.zarr x.csv -o new.csv",
        "export new.zarr -o again.csv",
    ):
        run(line)
    for name in ("scores.csv", "new.csv", "again.csv"):
        scores = pd.read_csv(name, index_col="observation")
        assert list(scores.index) == ["'=1+1", *table.index[1:]]
        assert_allclose(scores[["PC1", "PC2", "PC3"]], result.scores)
    assert list(pd.read_parquet("scores.parquet").observation) == list(table.index)
    assert_allclose(pd.read_csv("components.tsv", sep="\t", index_col="feature").T, result.components)
    assert_allclose(pd.read_csv("variances.csv").explained_variance, result.explained_variance)


def test_maps_export_with_a_row_for_each_cell(run, rng):
    field = xr.DataArray(rng.normal(size=(9, 2, 3)), {"lat": [10, 20]}, ("time", "lat", "lon"))
    result = bigpca.pca(field, 2, out="pcs.zarr")
    run("export pcs.zarr -o maps.csv --table components")
    maps = pd.read_csv("maps.csv", index_col=["lat", "lon"])
    assert_allclose(maps.loc[20, 1], result.components.sel(lat=20, lon=1))


def test_demo_finds_the_groups(run, tmp_path):
    assert "100.00% of the cells" in run("demo --cells 6000 --folder shown").out
    assert np.unique(bigpca.open_result(tmp_path / "shown/pcs.zarr").group).tolist() == list("ABCD")


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_does_not_import_dask(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bigpca", *arguments], capture_output=True, text=True
    )
    assert "Usage" in done.stdout
    assert " dask" not in done.stderr
    assert " numpy" not in done.stderr
