import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import bigpca
from tests.oracle import variances

ATTRIBUTES = "components_ explained_variance_ explained_variance_ratio_ singular_values_ mean_ noise_variance_"


@pytest.fixture
def x(rng):
    return rng.normal(size=(200, 4)) @ rng.normal(size=(4, 12)) + 0.3 * rng.normal(size=(200, 12)) + 5


@estimator_checks.parametrize_with_checks([bigpca.PCA(), bigpca.PCA(1, whiten=True, missing="mean")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
    ],
)
def test_its_checks_of_names_and_output(name):
    getattr(estimator_checks, name)("PCA", bigpca.PCA())


@pytest.mark.parametrize("count", [None, 3, 0.9, "mle"])
@pytest.mark.parametrize("whiten", [False, True])
def test_it_equals_scikit_learns(count, whiten, x):
    ours, theirs = bigpca.PCA(count, whiten=whiten), decomposition.PCA(count, whiten=whiten, svd_solver="full")
    assert_allclose(scores := ours.fit_transform(x), theirs.fit_transform(x), atol=1e-9)
    ours, plain = pickle.loads(pickle.dumps(ours)), decomposition.PCA(count, svd_solver="full").fit(x)
    for name in [*ATTRIBUTES.split(), "n_components_", "n_samples_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    assert_allclose(ours.score_samples(x[:9] + 1), plain.score_samples(x[:9] + 1))
    assert_allclose(ours.get_covariance(), plain.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), plain.get_precision(), atol=1e-9)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_whitening_leaves_null_components_at_zero(dtype, x):
    x = np.column_stack([x[:, :3], x[:, 0] + x[:, 1], np.ones(200)]).astype(dtype)
    scores = (model := bigpca.PCA(whiten=True)).fit_transform(x)
    assert_allclose(scores.std(axis=0, ddof=1), [1, 1, 1, 0, 0], atol=1e-4)
    assert_allclose(model.inverse_transform(model.transform(x)), x, atol=1e-4)


@settings(max_examples=30)
@given(
    st.lists(st.integers(1, 59), max_size=5, unique=True),
    st.sampled_from([np.asarray, sp.csr_array]),
    st.sampled_from(["auto", "gram"]),
    st.booleans(),
)
def test_partial_fit_is_exact(cuts, container, solver, after_fit):
    x = np.random.default_rng(0).normal(size=(80, 9)) * np.geomspace(1, 1e-3, 9) + 1e5
    model = bigpca.PCA(8, svd_solver=solver)
    (model.fit if after_fit else model.partial_fit)(container(x[60:])).transform(x)
    for batch in np.split(x[:60], sorted(cuts)):
        model.partial_fit(container(batch))
    assert_allclose(model.explained_variance_, variances(x)[:8], rtol=1e-7)
    assert_allclose(model.transform(x), bigpca.PCA(8).fit_transform(x), atol=1e-7)
    assert_allclose([model.n_samples_seen_, *model.var_], [80, *x.var(axis=0)])


def test_dask_in_gives_dask_out(x):
    reads = []
    lazy = da.from_array(x, (50, 12)).map_blocks(lambda block: reads.append(1) or block, meta=x[:0])
    model = bigpca.PCA(3, whiten=True)
    scores, fitting = model.fit_transform(lazy), len(reads)
    outputs = scores, model.transform(lazy), model.inverse_transform(scores)
    assert all(isinstance(output, da.Array) for output in outputs) and len(reads) == fitting == 4
    assert_allclose(scores.compute(), bigpca.PCA(3, whiten=True).fit_transform(x), atol=1e-9)
    assert_allclose(model.score(lazy), model.score(x))


def test_in_a_grid_search_with_pandas_output(x, tmp_path):
    table = pd.DataFrame(x).add_prefix("g")
    pipeline = make_pipeline(bigpca.PCA(scale=True), Ridge()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 4]}).fit(table, x[:, 0])
    assert search.best_estimator_[0].transform(table).columns.tolist() == ["pca0", "pca1", "pca2", "pca3"]
    assert GridSearchCV(bigpca.PCA(), {"n_components": [2, 4, 9]}).fit(x).best_params_ == {"n_components": 4}
    table.to_csv(tmp_path / "x.csv")
    assert_allclose(bigpca.PCA(2).fit(tmp_path / "x.csv").transform(table), bigpca.PCA(2).fit_transform(x))


def test_masks_are_kept(x):
    marked = np.ma.masked_equal(np.where(x > 8, -999, x), -999)
    assert_allclose(bigpca.PCA(2, missing="mean").fit(marked).mean_, marked.mean(axis=0))
    land = np.column_stack([x, np.full(200, np.nan)])
    assert_allclose(bigpca.PCA(2).fit(land).score(land), decomposition.PCA(2).fit(x).score(x))


def test_names_hold_between_frames_and_files(x, tmp_path):
    table, straight, turned = pd.DataFrame(x).add_prefix("g"), tmp_path / "a.csv", tmp_path / "b.csv"
    table.to_csv(straight), table.iloc[:, ::-1].to_csv(turned)
    assert_allclose(bigpca.PCA(2).fit(table).transform(turned), bigpca.PCA(2).fit_transform(x))
    assert_allclose(bigpca.PCA(2).fit([straight, turned]).mean_, x.mean(axis=0))
    with pytest.raises(ValueError, match="order"):
        bigpca.PCA(2).fit(straight).transform(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="order"):
        bigpca.PCA(2).partial_fit(straight).partial_fit(turned)


def test_a_fit_in_float32_is_continued_only_within_the_tolerance(rng, eager_float32):
    x = rng.normal(size=(2000, 80)) * np.geomspace(1, 1e-4, 80) @ np.linalg.qr(rng.normal(size=(80, 80)))[0]
    model = bigpca.PCA(5)
    model.fit_transform(x[:1500])
    assert model.result_.precision == "float32"
    model.partial_fit(x[1500:])
    np.testing.assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(x.T))[:-6:-1], rtol=1e-6)
    with pytest.raises(bigpca.BigPCAError, match="too coarse"):
        model.set_params(n_components=80).partial_fit(x[:9]).transform(x)
