"""Steps, on dense and sparse data, against NumPy, scanpy and R; and their replay on new data."""

import json
from dataclasses import dataclass

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse as sp
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError, BigPCAWarning
from bigpca.steps import (
    FilterCells,
    FilterGenes,
    Fitted,
    Log,
    Log1p,
    Normalize,
    PearsonResiduals,
    RegressOut,
    Select,
    Step,
    TopVariable,
)
from tests.oracle import assert_pca, counts, variances

CONTAINERS = {
    "dense": np.asarray,
    "float32": lambda x: np.asfortranarray(x, "f4"),
    "csr": lambda x: sp.csr_matrix(x.astype("i4")),
    "csc": sp.csc_matrix,
    "dask": lambda x: da.from_array(x, chunks=(11, 13)),
    "sparse dask": lambda x: da.from_array(x, chunks=(11, -1)).map_blocks(sp.csr_matrix),
}


def cells(x, container="csr"):
    n, p = x.shape
    obs = {"batch": pd.Categorical(np.array(list("bac"))[np.arange(n) % 3]), "age": np.cos(np.arange(n))}
    genes = [f"MT-{j}" if j < 3 else f"g{j}" for j in range(p)]
    return anndata.AnnData(
        CONTAINERS[container](x), pd.DataFrame(obs, [f"c{i}" for i in range(n)]), pd.DataFrame(index=genes)
    )


def normalised(x, total):
    sums = x.sum(axis=1, keepdims=True)
    return x * (total or np.median(sums[sums > 0])) / np.where(sums > 0, sums, 1)


def top(x, n):
    return x[:, np.sort(np.argsort(-x.var(axis=0), kind="stable")[:n])]


def residuals(x):
    mean = np.outer(x.sum(axis=1), x.sum(axis=0)) / x.sum()
    return np.clip((x - mean) / np.sqrt(np.where(mean > 0, mean + mean**2 / 100, 1)), -(len(x) ** 0.5), len(x) ** 0.5)


def regressed(x):
    design = np.column_stack([np.eye(3)[np.arange(len(x)) % 3], np.cos(np.arange(len(x)))])
    return x - design @ np.linalg.lstsq(design, x)[0]


PIPELINES = {
    "logs": ([Normalize(100), Log1p(), TopVariable(9)], lambda x: top(np.log1p(normalised(x, 100)), 9)),
    "median": ([Normalize(), Log(10, 3)], lambda x: np.log10(normalised(x, None) + 3)),
    "genes first": (
        [FilterGenes(min_cells=3), Normalize(50), Log(2)],
        lambda x: np.log2(normalised(x[:, (x > 0).sum(axis=0) >= 3], 50) + 1),
    ),
    "residuals": ([PearsonResiduals(), TopVariable(8)], lambda x: top(residuals(x), 8)),
    "regression": (
        [Normalize(90), Log1p(), TopVariable(7), RegressOut(["batch", "age"])],
        lambda x: regressed(top(np.log1p(normalised(x, 90)), 7)),
    ),
    "selection": ([Normalize(10), Select(["g4", "g9", "MT-0", "g5"])], lambda x: normalised(x, 10)[:, [0, 4, 5, 9]]),
}


@settings(max_examples=120)
@given(
    n=st.integers(12, 50),
    p=st.integers(20, 70),
    container=st.sampled_from(list(CONTAINERS)),
    pipeline=st.sampled_from(list(PIPELINES)),
    solver=st.sampled_from(["gram", "tsqr", "krylov"]),
    clip=st.sampled_from([None, 0.5, 2]),
    seed=st.integers(0, 99),
)
def test_any_pipeline_container_and_solver(n, p, container, pipeline, solver, clip, seed, via_scratch):
    x, (steps, oracle) = counts(n, p, seed), PIPELINES[pipeline]
    x[:2] += [[1], [2]]  # No gene is constant.
    x[1, 0] += 5
    expected = oracle(x)
    if clip:
        expected = np.clip((expected - expected.mean(axis=0)) / expected.std(axis=0, ddof=1), -clip, clip)
    data = cells(x, container)
    result = bigpca.pca(data, 3, steps=steps, scale=bool(clip), clip=clip, solver=solver)
    assert_allclose(result.explained_variance, variances(expected)[:3], rtol=1e-6 if solver == "krylov" else 1e-9)
    assert_allclose(result.total_variance, expected.var(axis=0, ddof=1).sum())
    scores = (expected - expected.mean(axis=0)) @ result.components.values.T
    assert_allclose(result.scores, scores, atol=1e-5)
    shuffled = cells(x, "csr" if seed % 2 else "dense")[2:7, np.random.default_rng(seed).permutation(p)]
    assert_allclose(bigpca.project(result, shuffled), scores[2:7], atol=1e-9)
    assert not list(via_scratch.iterdir())


@pytest.mark.parametrize("container", ["dense", "csr"])
@pytest.mark.parametrize(("flavor", "batch"), [("seurat", None), ("seurat", "batch"), ("seurat_v3", None)])
def test_variable_genes_are_scanpys(container, flavor, batch, tiny_tiles):
    x = counts(300, 500)
    theirs = cells(x, "dense").copy()
    if flavor == "seurat":
        scanpy.pp.normalize_total(theirs, target_sum=1e4)
        scanpy.pp.log1p(theirs)
    scanpy.pp.highly_variable_genes(theirs, flavor=flavor, n_top_genes=60, batch_key=batch)
    steps = [Normalize(1e4), Log1p(), TopVariable(60, flavor, batch=batch)]
    result = bigpca.pca(cells(x.copy(), container), 2, steps=steps)
    assert list(result.feature.values) == list(theirs.var_names[theirs.var.highly_variable])
    assert_allclose(
        result.step3_score, theirs.var["dispersions_norm" if flavor == "seurat" else "variances_norm"], atol=1e-5
    )
    if flavor == "seurat":  # Data that comes as logarithms.
        assert list(bigpca.pca(theirs, 2, steps=steps[2:]).feature) == list(result.feature)


@pytest.mark.parametrize("container", ["dense", "csr"])
def test_seurat_v3_combines_the_ranks_of_each_batch(container, tiny_tiles):
    """scanpy's own batch= parts equal means by rounding, which moves its trend, so it ranks each batch alone here."""
    data, ranks = cells(counts(300, 500), container), []
    for batch in "abc":
        scanpy.pp.highly_variable_genes(
            part := data[data.obs.batch == batch].copy(), flavor="seurat_v3", n_top_genes=60
        )
        ranks.append(part.var.highly_variable_rank)
    ranks = pd.concat(ranks, axis=1)
    order = pd.DataFrame({"rank": ranks.median(axis=1), "fewer": -ranks.count(axis=1)}).sort_values(["rank", "fewer"])
    result = bigpca.pca(data, 2, steps=[TopVariable(60, "seurat_v3", batch="batch")])
    assert set(result.feature.values) == set(order.index[:60])


def test_excluded_genes_make_room_for_others():
    x = counts(60, 40)
    x[:, :3] *= 100
    for exclude in ("^mt-", {"MT-0", "MT-1", "MT-2", "elsewhere"}, np.arange(40) < 3):
        assert_pca(bigpca.pca(cells(x), 2, steps=[TopVariable(5, exclude=exclude)]), top(x[:, 3:], 5))


def test_pearson_residuals_are_scanpys():
    theirs = cells(x := counts(80, 30) + np.eye(80, 30), "dense").copy()
    scanpy.experimental.pp.normalize_pearson_residuals(theirs, theta=20, clip=3)
    assert_pca(bigpca.pca(cells(x), 4, steps=[PearsonResiduals(20, clip=3)]), theirs.X)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_size_factors_and_batch_removal_are_rs(container):
    """The values are from limma 3.54.1's removeBatchEffect, given a centred dose, and from DESeq2 1.38.3."""
    x = (np.arange(1, 49) ** 2 % 23 + 1.0).reshape(6, 8).T
    sheet = pd.DataFrame(
        {"batch": [1, 1, 2, 2, 3, 3, 3, 1], "dose": [0.5, 1, 3, 2, 5, 4, 1.5, 2.5], "treated": list("nynynyyn")}
    )
    step = RegressOut(["batch", "dose"], keep="treated", categorical="batch")
    result = bigpca.pca(container(x), 4, steps=[step], metadata=sheet)
    assert_allclose(
        result.explained_variance**0.5, [8.4487103780943, 6.1574988475047, 4.5723517180881, 1.8110985464668]
    )
    assert_allclose(bigpca.reconstruct(result)[:3, 0], [5.0575081499593, 6.1443052159739, 4.2824470252649])
    assert_allclose(bigpca.project(result, x[:3], metadata=sheet[:3]), result.scores[:3], atol=1e-12)
    x[2, 1] = 0
    result = bigpca.pca(container(x), 2, steps=[Normalize("median_ratio")])
    assert_allclose(result.size_factor[:4], [0.77388242292662, 0.75448790154711, 1.93651460299648, 1.28980403821103])
    assert_pca(result, x / result.size_factor.values[:, None])
    assert_allclose(bigpca.project(result, x[3:]).size_factor, result.size_factor[3:])


def test_doubtful_regressions():
    data = cells(counts(30, 10))
    data.obs = data.obs.assign(twin=data.obs.batch, plate=np.arange(30) % 4, name=data.obs_names, gaps=np.nan)
    with pytest.warns(BigPCAWarning, match="cannot tell all the effects of 'batch'"):
        assert_pca(bigpca.pca(data, 2, steps=[RegressOut("batch", keep="twin")]), data.X.toarray())
    with pytest.warns(BigPCAWarning, match="slope to 'plate'"):
        bigpca.pca(data, 2, steps=[RegressOut("plate")])
    for name, message in (("name", "leaves no variance"), ("gaps", "missing for 30"), ("lane", "have .*'batch'")):
        with pytest.raises(BigPCAError, match=message):
            bigpca.pca(data, 2, steps=[RegressOut(name)])
    result = bigpca.pca(data[data.obs.batch != "c"], 2, steps=[RegressOut("batch")])
    with pytest.raises(BigPCAError, match="no effect for 'c' in 'batch'"):
        bigpca.project(result, data)


@pytest.mark.parametrize("container", CONTAINERS)
def test_cells_are_filtered_in_a_fit_and_only_measured_in_a_projection(container, tiny_tiles):
    x = counts(90, 40)
    totals, genes, share = x.sum(axis=1), (x > 0).sum(axis=1), x[:, :3].sum(axis=1) / x.sum(axis=1)
    keep = (totals >= 25) & (genes <= 22) & (share <= 0.08)
    steps = [
        FilterCells(min_counts=25, max_genes=22, max_share=0.08),
        Log1p(),
        RegressOut(["library_size", "pattern_share"]),
    ]
    result = bigpca.pca(data := cells(x, container), 3, steps=steps)
    assert 10 < keep.sum() < 70 and list(result.observation) == list(data.obs_names[keep])
    assert_array_equal(result.batch, data.obs.batch[keep])
    design = np.column_stack([np.ones(90), totals, share])[keep]
    assert_pca(result, np.log1p(x[keep]) - design @ np.linalg.lstsq(design, np.log1p(x[keep]))[0])
    scores = bigpca.project(result, data)
    assert_allclose(scores[keep], result.scores, atol=1e-5)
    assert_allclose([scores.library_size, scores.gene_count, scores.pattern_share], [totals, genes, share])


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("center", "scale"), [(True, True), (True, False), (False, True)])
def test_clip(container, center, scale):
    x = counts(70, 12) + np.eye(70, 12)
    x[1:, 0] += 50  # Its one zero is clipped too.
    mean, deviation = x.mean(axis=0) * center, x.std(axis=0, ddof=1) if scale else np.ones(12)
    clipped = np.clip((x - mean) / deviation, -1.5, 1.5)
    result = bigpca.pca(container(x), center=center, scale=scale, clip=1.5)
    assert_pca(result, clipped, center=center)
    assert_allclose(result.scale, deviation)
    assert_allclose(bigpca.reconstruct(result), clipped * deviation + mean, atol=1e-9)


@pytest.mark.parametrize(
    "step",
    [
        Normalize(1),
        Normalize(),
        Normalize("median_ratio"),
        Log1p(),
        Log(),
        FilterCells(),
        FilterGenes(1),
        PearsonResiduals(),
        TopVariable(5, "seurat_v3"),
    ],
    ids=str,
)
@pytest.mark.parametrize("container", ["dense", "csr"])
def test_steps_for_counts_refuse_negative_values(step, container, tiny_tiles):
    x = counts(40, 30)
    x[33, 7] = -2
    with pytest.raises(BigPCAError, match=f"{step.name} needs counts.* -2 at observation c33, feature g7"):
        bigpca.pca(cells(x, container), 2, steps=[step])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda: [Log1p], "Give instances"),
        (lambda: [Normalize("mean")], "total cannot be 'mean'"),
        (lambda: [FilterCells(max_share=5)], "0.05 for 5%"),
        (lambda: [FilterCells(min_genes=1000)], "keeps none of the 40 observations"),
        (lambda: [FilterCells(max_share=0.1, pattern="^RP")], "matches none of the features"),
        (lambda: [FilterGenes()], "no bound"),
        (lambda: [Select(["g4", "TP53"])], "'TP53'"),
        (lambda: [Log(2, 0)], "has zeros"),
        (lambda: [Normalize(1e4), TopVariable(5, "seurat")], "is for logarithms"),
        (lambda: [TopVariable(5, "cell_ranger")], "one of 'variance'"),
        (lambda: [TopVariable(1)], "n_components=2 is too many"),
        (lambda: [Select(["g4", "g5"]), TopVariable(2, "seurat_v3")], "cannot fit a trend"),
    ],
)
def test_bad_steps(steps, message):
    with pytest.raises(BigPCAError, match=message):
        bigpca.pca(cells(counts(40, 30)), 2, steps=steps())


@pytest.mark.parametrize("container", ["dense", "csc"])
def test_gaps(container):
    x = counts(40, 30)
    x[:, 5] = np.nan
    result = bigpca.pca(cells(x, container), 2, steps=[Normalize(10)])
    assert_pca(result, normalised(np.delete(x, 5, axis=1), 10))
    x[8, 6] = np.nan
    with pytest.raises(BigPCAError, match="observation c8, feature g6"):
        bigpca.pca(cells(x, container), 2, steps=[Normalize(10), Select(["g3", "g4"])])
    with pytest.raises(BigPCAError, match="observation c8, feature g6"):
        bigpca.project(result, cells(x, container))


def test_a_field_keeps_its_grid(tmp_path):
    x = counts(40, 30)
    x[:, 0] = np.nan
    field = xr.DataArray(x.reshape(40, 5, 6), {"lat": range(5)}, ("time", "lat", "lon")).transpose("lat", "time", "lon")
    result = bigpca.pca(
        field, 2, observation_dim="time", steps=[Normalize(9), TopVariable(8)], out=tmp_path / "pcs.zarr"
    )
    assert result.components.shape == (2, 5, 6)
    assert_pca(result, top(normalised(x[:, 1:], 9), 8))
    assert_allclose(bigpca.project(bigpca.open_result(tmp_path / "pcs.zarr"), field[::-1]), result.scores, atol=1e-12)


@dataclass(frozen=True)
class Rescale(Step):
    power: float

    def fit(self, data):
        return Fitted(features={"size": data.sum(lambda block: (block.values**self.power).sum(axis=0)) + 1})

    def apply(self, block, fitted):
        return block.values / fitted["size"]


def test_steps_survive_saving_and_a_users_own_must_be_defined(tmp_path, monkeypatch):
    x, steps = counts(40, 30), [Normalize(), TopVariable(9), Rescale(2), RegressOut("batch")]
    result = bigpca.pca(data := cells(x), 3, steps=steps, scale=True, clip=2)
    bigpca.save(result, tmp_path / "pcs.zarr")
    xr.testing.assert_identical((stored := bigpca.open_result(tmp_path / "pcs.zarr")).load(), result)
    assert stored.format_version == 2 and json.loads(stored.steps)[2]["parameters"] == {"power": 2}
    assert_allclose(bigpca.project(stored, data), result.scores, atol=1e-12)
    assert_allclose(bigpca.project(stored.isel(feature=slice(None, None, -1)), data), result.scores, atol=1e-12)
    result.to_netcdf(tmp_path / "pcs.nc")
    monkeypatch.delitem(Step.defined, (__name__, "Rescale"))
    with pytest.raises(BigPCAError, match=r"step Rescale, from tests\.test_steps\. Import"):
        bigpca.project(stored, data)
    with pytest.raises(BigPCAError, match="Rescale cannot be saved"):
        bigpca.pca(data, 3, steps=[Rescale(np.sqrt)])


@pytest.mark.parametrize("container", ["dense", "csr", "csc"])
@pytest.mark.parametrize("steps", [[], [Normalize(50), Log1p(), TopVariable(20)]], ids=["plain", "steps"])
@pytest.mark.parametrize("absent", ["mean", "zero", "lstsq"])
def test_absent_features(container, steps, absent):
    x, has = counts(60, 30), np.arange(30) % 5 > 0
    result, new = bigpca.pca(cells(x), 3, steps=steps), cells(x, container)[:, has].copy()
    with pytest.raises(BigPCAError, match=r"lacks 6 of the 30 features.*'MT-0'.*absent="):
        bigpca.project(result, new)
    with pytest.warns(BigPCAWarning, match=r"lacks 6 of the 30.*80\.0%|saw only the features"):
        scores = bigpca.project(result, new, absent=absent)
    assert (scores.features_found, scores.features_needed) == (24, 30)
    kept = cells(x).var_names.isin(result.feature.values)
    z = (np.log1p(normalised(x * has, 50)) if steps else x * has)[:, kept] - result.center.values
    v, there = result.components.values.T, has[kept]
    expected = {"zero": z @ v, "mean": z[:, there] @ v[there], "lstsq": np.linalg.lstsq(v[there], z[:, there].T)[0].T}
    assert_allclose(scores, expected[absent], atol=1e-9)


def test_only_features_that_bear_on_the_scores_are_needed():
    data = cells(counts(60, 30))
    result = bigpca.pca(data, 3, steps=[Log1p(), TopVariable(8)])
    assert_allclose(bigpca.project(result, data[:, result.feature.values]), result.scores, atol=1e-12)
    with pytest.warns(BigPCAWarning), pytest.raises(BigPCAError, match="cannot tell the 3 components apart"):
        bigpca.project(result, data[:, result.feature.values[:2]], absent="lstsq")
    with pytest.raises(BigPCAError, match="lacks 8 of the 8"):
        bigpca.project(result, pd.DataFrame({"other": [1.0]}), absent="mean")


def test_logs_are_taken_only_of_the_genes_kept_and_reads_are_as_planned(monkeypatch):
    x, reads, widths, apply = counts(300, 200), [], set(), Log1p.apply
    monkeypatch.setattr(
        Log1p, "apply", lambda self, block, fitted: widths.add(block.shape[1]) or apply(self, block, fitted)
    )
    data = da.from_array(x, chunks=(100, -1)).map_blocks(
        lambda block, block_id: reads.append(block_id) or sp.csr_array(block), meta=sp.csr_array((0, 0))
    )
    options = {"steps": [FilterCells(), Normalize(), Log1p(), TopVariable(20, "seurat")], "scale": True, "clip": 5}
    plan = bigpca.plan(data, 3, **options)
    assert (plan.reads, plan.shape, reads) == (1, (300, 20), []) and "4. TopVariable(n=20" in str(plan)
    bigpca.pca(data, 3, **options)
    assert (len(reads), widths) == (3, {20})


class Contrast(Step):
    def fit(self, data):
        return Fitted(features={"steady": np.arange(data.shape[1]) < 5})

    def apply(self, block, fitted):
        return np.gradient(block.values, axis=1) - block.values[:, fitted["steady"]].mean(axis=1, keepdims=True)


def test_a_step_sees_the_fitted_order_and_its_own_masks(tmp_path):
    data = cells(counts(40, 30))
    bigpca.pca(data, 3, steps=[Contrast()], out=tmp_path / "pcs.zarr")
    result = bigpca.open_result(tmp_path / "pcs.zarr")
    assert_allclose(bigpca.project(result, data[:, ::-1]), result.scores, atol=1e-12)


def test_select_after_a_filter():
    x = counts(40, 30) + np.eye(40, 30)
    x[:, 4] = 0
    for features in (["g4", "g5", "g9"], np.isin(np.arange(30), [4, 5, 9])):
        with pytest.warns(BigPCAWarning, match="cannot keep 'g4'"):
            assert_pca(bigpca.pca(cells(x), 2, steps=[FilterGenes(1), Select(features)]), x[:, [5, 9]])


def test_covariates_that_are_not_what_they_seem():
    data = cells(counts(90, 10))
    days = np.datetime64("2020-01-01", "s") + np.arange(90) ** 2 * 3600
    data.obs = data.obs.assign(donor=np.arange(90) // 3, rin=[*["7.1", "8", "9.2"] * 29, "n.d.", "8", "8"], day=days)
    with pytest.warns(BigPCAWarning, match="slope to 'donor'"):
        bigpca.pca(data, 2, steps=[RegressOut("donor")])
    with pytest.raises(BigPCAError, match=r"holds numbers, but also 'n\.d\.'"):
        bigpca.pca(data, 2, steps=[RegressOut("rin")])
    result = bigpca.pca(data, 2, steps=[RegressOut(["day", "donor"], categorical="donor")])
    data.obs = data.obs.assign(day=days.astype("datetime64[ns]"), donor=data.obs.donor * 1.0)
    assert_allclose(bigpca.project(result, data), result.scores, atol=1e-9)
