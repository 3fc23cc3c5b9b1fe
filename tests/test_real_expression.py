"""Real expression data, against the values of scanpy and R."""

import json
import warnings

import anndata
import numpy as np
import pytest
import scanpy
import scipy.sparse as sp
from numpy.testing import assert_allclose

import bigpca
from bigpca.cli import main
from bigpca.steps import FilterCells, Log, Log1p, Normalize, TopVariable
from tests.oracle import assert_pca, variances


@pytest.fixture
def pbmc(real_data):
    return real_data / "single-cell/pbmc3k_raw.h5ad", json.loads(
        (real_data / "expected/scanpy_pbmc3k.json").read_text()
    )


def assert_same_but_for_sign(actual, expected, atol):
    assert_allclose(actual * np.sign((actual * expected).sum(axis=0)), expected, atol=atol)


@pytest.mark.parametrize("solver", ["auto", "krylov"])
def test_pbmc(solver, pbmc):
    path, expected = pbmc
    steps = [Normalize(1e4), Log1p(), TopVariable(2000, flavor="seurat")]
    result = bigpca.pca(path, 50, steps=steps, scale=True, clip=10, memory="200MB", solver=solver)
    assert list(result.feature) == expected["genes"]
    assert_allclose(result.explained_variance, expected["variance"], rtol=1e-6)
    assert_allclose(result.explained_variance_ratio, expected["variance_ratio"], rtol=1e-6)
    assert_allclose(result.total_variance, expected["total_variance"], rtol=1e-10)
    assert_same_but_for_sign(result.scores.values[:5, :5], np.array(expected["scores"]["values"]), 1e-4)
    assert result.cell_type.isnull().sum() == 62


def test_pbmc_filter_recipe_and_seurat_v3(pbmc):
    path, expected = pbmc
    steps = [FilterCells(min_genes=200, max_genes=2500, max_share=0.05), TopVariable(10)]
    assert bigpca.pca(path, 2, steps=steps).n_observations == 2638
    assert list(bigpca.pca(path, 2, **bigpca.steps.recipe("single-cell")).feature) == expected["genes"]
    result = bigpca.pca(path, 2, steps=[Normalize(1e4), Log1p(), TopVariable(2000, flavor="seurat_v3")])
    assert set(result.feature.values) == set(expected["seurat_v3_genes"])


def test_airway(real_data):
    expected = json.loads((real_data / "expected/prcomp_airway_top500.json").read_text())
    result = bigpca.pca(real_data / "bulk/airway_rawcounts.csv", transpose=True, steps=[Log(2, 1), TopVariable(500)])
    assert_allclose(result.explained_variance**0.5, expected["sdev"], atol=1e-9)
    rotation = result.components.sel(feature=expected["rotation"]["rows"]).values[:5].T
    assert_same_but_for_sign(rotation, np.array(expected["rotation"]["values"]), 1e-9)
    assert_same_but_for_sign(result.scores.values[:, :5], np.array(expected["scores"]["values"]), 1e-8)


@pytest.mark.parametrize("flags", [["--transpose"], []])
def test_airway_treatment_is_pc1(flags, real_data, tmp_path):
    inputs = [f"{real_data}/bulk/airway_rawcounts.csv", "--metadata", f"{real_data}/bulk/airway_metadata.csv"]
    with pytest.raises(SystemExit, match="0"):
        main(["fit", *inputs, *flags, "--recipe", "bulk", "-o", f"{tmp_path}/pcs.zarr"])
    result = bigpca.open_result(tmp_path / "pcs.zarr")
    assert np.corrcoef(result.scores[:, 0], result.dex == "treated")[0, 1] ** 2 >= 0.9
    assert_allclose(result.size_factor[:2], [1.02364764926706, 0.89616672179392])  # From DESeq2 1.38.3.


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("10x-v2/hg19_chr21", None),
        ("10x-v2/filtered_gene_bc_matrices_h5.h5", None),
        ("10x-v2/multiple_genomes.h5", "another_genome"),
        ("10x-v2/mouse_100x100.h5", None),
        ("10x-v3/filtered_feature_bc_matrix", None),
        ("10x-v3/filtered_feature_bc_matrix.h5", None),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_10x(name, array, real_data):
    path = real_data / "single-cell" / name
    theirs = scanpy.read_10x_mtx(path) if path.is_dir() else scanpy.read_10x_h5(path, genome=array)
    theirs.var_names_make_unique()
    result = bigpca.pca(path, 3, array=array)
    assert_pca(result, theirs.X.toarray())
    assert [list(result[key]) for key in ("observation", "feature", "gene_ids")] == [
        list(theirs.obs_names),
        list(theirs.var_names),
        list(theirs.var.gene_ids),
    ]


def test_a_square_10x_folder_with_repeated_names(real_data):
    with pytest.warns(bigpca.BigPCAWarning, match="repeats the gene names 'DUPLICATE'"):
        result = bigpca.pca(real_data / "single-cell/10x-v2/mouse_duplicate_names", 3)
    assert_allclose(result.scores, bigpca.pca(real_data / "single-cell/10x-v2/mouse_100x100.h5", 3).scores, atol=1e-9)


@pytest.mark.parametrize("version", ["v0.7.0", "v0.7.8"])
@pytest.mark.parametrize("name", ["adata.h5ad", "adata.zarr.zip"])
@pytest.mark.parametrize("array", [None, "array", "sparse", "raw"])
def test_anndata_archives(version, name, array, real_data):
    folder = real_data / "single-cell/anndata-archives" / version
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        theirs = anndata.read_h5ad(folder / "adata.h5ad")
    x = theirs.X if array is None else theirs.raw.X if array == "raw" else theirs.layers[array]
    result = bigpca.pca(folder / name, 3, array=array)
    assert_pca(result, sp.csr_array(x).toarray())
    assert list(result.obs_cat) == list(theirs.obs.obs_cat)


@pytest.mark.filterwarnings("ignore")
def test_the_earliest_anndata_layout(real_data):
    theirs = anndata.read_h5ad(path := real_data / "single-cell/anndata-archives/v0.5.0/adata.h5ad")
    assert_allclose((result := bigpca.pca(path, 3)).explained_variance, variances(theirs.X)[:3], rtol=1e-6)
    assert list(result.observation) == list(theirs.obs_names)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("anndata-archives/v0.11.4/adata.h5ad", "no matrix X"),
        ("anndata-archives/v0.11.4/adata.zarr.zip", "no matrix X"),
        ("10x-v2/multiple_genomes.h5", "'another_genome', 'hg19_chr21'"),
    ],
)
def test_files_that_need_a_word(name, message, real_data):
    with pytest.raises(bigpca.BigPCAError, match=message):
        bigpca.pca(real_data / "single-cell" / name)
