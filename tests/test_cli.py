import subprocess
import sys

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose

import bigpca
from bigpca.cli import tables
from bigpca.steps import FilterCells, FilterGenes, Log, Log1p, Normalize, PearsonResiduals, RegressOut, TopVariable
from tests.oracle import assert_pca, counts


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
    assert "100.00% of the cells" in run("demo --cells 6000 --folder shown --report demo.html").out
    assert "Outliers" in (tmp_path / "demo.html").read_text("utf-8")
    assert np.unique(bigpca.open_result(tmp_path / "shown/pcs.zarr").group).tolist() == list("ABCD")


def test_reconstruct_streams_the_data_back(run, rng, tmp_path):
    coords = {"time": pd.date_range("2001", periods=30), "lat": [1.0, 2, 3], "lon": [5, 6, 7, 8]}
    cube = xr.DataArray(rng.normal(9, 2, (30, 3, 4)).astype("f4"), coords).where(lambda c: c.lon > 5)
    bigpca.pca(cube, scale=True, out="pcs.zarr")
    run("reconstruct pcs.zarr -o whole.zarr")
    xr.testing.assert_allclose(whole := xr.open_zarr("whole.zarr")["values"].load(), cube)
    printed, part = run("reconstruct pcs.zarr -o part.zarr -k 2").out, xr.open_zarr("part.zarr")["values"]
    assert whole.dtype == np.float32 and f"square error {float(((part - cube) ** 2).mean() ** 0.5):.3g}" in printed
    for out, message in (
        ("part.zarr", "exists"),
        ("pcs.zarr/x.zarr", "would change"),
        ("x.zarr -k 99", "not available"),
    ):
        assert message in run(f"reconstruct pcs.zarr -o {out}", 2).err


@pytest.mark.parametrize("arguments", [["--help"], ["fit", "--help"]])
def test_help_does_not_import_dask(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "bigpca", *arguments], capture_output=True, text=True
    )
    assert "Usage" in done.stdout
    assert " dask" not in done.stderr
    assert " numpy" not in done.stderr


@pytest.fixture
def cells(tmp_path):
    adata = anndata.AnnData(sp.csr_matrix(counts(90, 600)))
    adata.var_names = [f"MT-{j}" if j < 9 else f"g{j}" for j in range(600)]
    adata[:50].copy().write_h5ad(tmp_path / "a.h5ad")
    adata[50:].copy().write_h5ad(tmp_path / "b.h5ad")
    adata[:, 5:].copy().write_h5ad(tmp_path / "new.h5ad")
    pd.DataFrame({"cell": adata.obs_names, "lane": np.arange(90) % 3, "sex": list("fm") * 45}).to_csv(
        tmp_path / "s.csv", index=False
    )
    return adata


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (
            "--recipe single-cell --top 40 --max-share 0.02",
            {
                "steps": [
                    FilterCells(min_genes=200, max_share=0.02),
                    FilterGenes(3),
                    Normalize(1e4),
                    Log1p(),
                    TopVariable(40, "seurat"),
                ],
                "scale": True,
                "clip": 10,
            },
        ),
        (
            "--normalize median-ratio --log 10 --pseudocount 4 --top 30 --exclude ^MT- "
            "--regress-out lane --keep sex --categorical lane",
            {
                "steps": [
                    Normalize("median_ratio"),
                    Log(10, 4),
                    RegressOut("lane", "sex", "lane"),
                    TopVariable(30, exclude="^MT-"),
                ]
            },
        ),
        (
            "--pearson-residuals --theta 50 --top 30 --flavor seurat_v3 --batch source --solver krylov --seed 3",
            {
                "steps": [TopVariable(30, "seurat_v3", batch="source"), PearsonResiduals(50)],
                "solver": "krylov",
                "seed": 3,
            },
        ),
    ],
)
def test_flags_make_the_steps(flags, options, run, cells):
    run(f"fit a.h5ad b.h5ad --metadata s.csv -k 3 -o pcs.zarr {flags}")
    expected = bigpca.pca(["a.h5ad", "b.h5ad"], 3, metadata="s.csv", **options)
    xr.testing.assert_equal(bigpca.open_result("pcs.zarr").load(), expected)
    run("export pcs.zarr -o genes.csv --table components")
    assert list(pd.read_csv("genes.csv").feature) == list(expected.feature.values)


def test_recipes_are_spelled_out_and_new_cells_are_projected(run, cells):
    assert "4. Log1p()" in run("plan a.h5ad --recipe single-cell").out
    assert "Log(base=2, pseudocount=32)" in run("plan a.h5ad --recipe bulk").out
    assert "--batch has no effect without --top" in run("fit a.h5ad --batch lane", 2).err
    assert "no recipe 'atac'" in run("fit a.h5ad --recipe atac", 2).err
    run("fit a.h5ad --recipe single-cell -k 3 -o pcs.zarr")
    assert "--absent mean" in run("project pcs.zarr new.h5ad -o new.csv", 2).err
    assert "warning: The data lacks" in run("project pcs.zarr new.h5ad -o new.csv --absent lstsq").err
    assert list(pd.read_csv("new.csv")) == ["observation", "library_size", "gene_count", "PC1", "PC2", "PC3"]
