"""Real files against R's prcomp and a float64 SVD."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca.cli import main
from tests.oracle import assert_pca


@pytest.mark.filterwarnings("ignore:The table repeats")
@pytest.mark.parametrize("name", ["stocks", "usarrests", "films"])
@pytest.mark.parametrize("solver", ["gram", "tsqr", "auto"])
@pytest.mark.parametrize("kind", ["covariance", "correlation"])
def test_prcomp(name, solver, kind, real_data):
    expected = json.loads((real_data / f"expected/prcomp_{name}.json").read_text())
    result, r = bigpca.pca(real_data / expected["data"], scale=kind == "correlation", solver=solver), expected[kind]
    assert list(result.scores.shape) == expected["shape"]
    assert result.attrs["solver"] == solver.replace("auto", "gram")
    assert_allclose(result.explained_variance**0.5, r["sdev"], rtol=1e-10, atol=1e-13)
    assert_allclose(result.center, r["center"])
    rotation = np.array(r["rotation"]["values"])
    signs = np.sign((rotation * result.components.values.T).sum(axis=0))
    assert_allclose(result.components.values.T * signs, rotation, atol=1e-10)
    scores = next(value for key, value in r.items() if key.startswith(("scores", "x")))
    assert_allclose(result.scores[:5] * signs, scores["values"], atol=1e-9)
    if name != "stocks":
        assert result.feature.values.tolist() == r["rotation"]["rows"]


def test_airway(real_data, tmp_path):
    path = real_data / "bulk/airway_rawcounts.csv"
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(path), "--transpose", "-o", str(tmp_path / "pcs.zarr")])
    result, table = bigpca.open_result(tmp_path / "pcs.zarr"), pd.read_csv(path, index_col=0)
    assert_array_equal(result.feature, table.index)
    assert_array_equal(result.observation, table.columns)
    assert_pca(result, table.T)


@pytest.mark.filterwarnings("ignore:Ambiguous reference date", "ignore:Unable to decode")
@pytest.mark.parametrize(("name", "variable"), [("sst_ndjfm_anom", "sst"), ("hgt_djf", "z")])
def test_climate(name, variable, real_data, tmp_path):
    path = real_data / f"climate/{name}.nc"
    with pytest.raises(SystemExit, match="0"):
        main(["fit", str(path), "-o", str(tmp_path / "pcs.zarr")])
    result, field = bigpca.open_result(tmp_path / "pcs.zarr"), xr.load_dataset(path)[variable]
    assert result.components.dims == ("component", *field.dims[1:])
    for dim in field.dims:
        assert_array_equal(result[dim], field[dim])
    assert_pca(result, field.values[:, field[0].notnull().values])
