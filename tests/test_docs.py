"""The examples in the manual and the notebooks run, and their own assertions hold."""

import json
import re
from pathlib import Path

import anndata
import bed_reader
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr

import bigpca

ROOT = Path(__file__).parents[1]


def code_of(path):
    if path.suffix == ".md":
        return "\n".join(re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL))
    cells = json.loads(path.read_bytes())["cells"]
    return "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")


PAGES = [path for path in sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]) if code_of(path)]


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
@pytest.mark.filterwarnings(
    "ignore:.*(not in the fit|The data lacks|saw only):bigpca.BigPCAWarning"
)  # The text announces these.
def test_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = code_of(path)
    assert "assert " in code
    exec(compile(code, path.name, "exec"), {})


@pytest.fixture
def named_files(tmp_path, monkeypatch, rng):
    """Those that the README and the page on the command line speak of."""
    monkeypatch.chdir(tmp_path)
    genes, patients = ["TP53", "MYC", "MT-CO1", *(f"g{j}" for j in range(597))], [f"patient-{i}" for i in range(60)]
    table = pd.DataFrame(rng.poisson(50, (60, 600)), patients, genes)
    xr.DataArray(table, dims=("observation", "feature"), name="x").to_zarr("expression.zarr", consolidated=False)
    table[:5].to_csv("new-patients.csv")
    table.T.to_csv("counts.csv")
    pd.DataFrame({"lane": [*"ab" * 30], "treatment": [*"xxyy" * 15]}, patients).to_csv("samples.csv")
    for name in ("atlas", "donor1", "donor2"):
        counts = sp.csr_matrix(rng.poisson(rng.uniform(0.5, 3, 600), (100, 600)), dtype="f4")
        names = pd.DataFrame(index=[f"{name}-{i}" for i in range(100)]), pd.DataFrame(index=genes)
        (adata := anndata.AnnData(counts, *names)).write_h5ad(f"{name}.h5ad")
    for name, year in (("sst", 1999), ("sst_1", 2000), ("sst_2", 2001)):
        coords = {"time": pd.date_range(f"{year}", periods=30), "lat": np.arange(5.0), "lon": np.arange(6.0)}
        xr.DataArray(rng.normal(size=(30, 5, 6)), coords, name="sst").to_netcdf(f"{name}.nc")
    bed_reader.to_bed("people.bed", rng.integers(3, size=(40, 90)).astype(float))
    return {"X": table.to_numpy(), "adata": adata}


def test_the_readme_runs(named_files):
    exec(compile(code_of(ROOT / "README.md"), "README.md", "exec"), named_files)
    assert named_files["adata"].obsm["X_pca"].shape == (100, 50)
    assert bigpca.open_result("pcs.zarr").scores.shape == (60, 50)


@pytest.mark.parametrize("page", ["README.md", "docs/command-line.md"])
def test_the_commands_run(page, named_files, run):
    commands = re.findall(r"^bigpca ((?:fit|export) [^#\n]+)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
    assert commands
    for command in commands:
        assert "Wrote" in run(command).out
