"""Plans, and the reads that follow them."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import bigpca
from bigpca.engine import resources
from bigpca.errors import BudgetError
from bigpca.stores.zarr_files import ChunkFiles
from tests.oracle import assert_pca, with_spectrum


def counting(x, chunks):
    reads = []

    def read(block, block_id=None):
        reads.append(block_id)
        return block

    return da.from_array(x, chunks=chunks).map_blocks(read, meta=np.empty((0, 0), x.dtype)), reads


@pytest.fixture
def opened(monkeypatch):
    """The chunk files that are opened."""
    keys, stream = [], ChunkFiles._stream
    monkeypatch.setattr(ChunkFiles, "_stream", lambda self, key: keys.append(key) or stream(self, key))
    return keys


@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
@pytest.mark.parametrize("shape", [(40, 6), (6, 40)])
def test_data_that_fits_is_read_once_even_to_escalate(scheduler, shape):
    data, reads = counting(with_spectrum(*shape, np.logspace(0, -8, 5)), (4, 3))
    with dask.config.set(scheduler=scheduler):
        assert (bigpca.plan(data).reads, reads) == (1, [])
        assert bigpca.pca(data).attrs["solver"] == "tsqr"
    assert sorted(reads) == list(np.ndindex(data.numblocks))


@pytest.mark.parametrize(("scores", "passes"), [(True, 2), (False, 1)])
def test_data_that_does_not_fit_is_read_as_planned(scores, passes, rng):
    data, reads = counting(x := rng.normal(size=(100_000, 50)), (2000, 50))
    plan = bigpca.plan(data, 2, memory="30MB", scores=scores)
    assert plan.peak <= plan.bound <= 30e6
    assert_pca(bigpca.pca(data, 2, memory="30MB", scores=scores), x)
    assert len(reads) == 50 * passes == 50 * plan.reads


def test_a_subset_skips_the_chunks_it_does_not_need(rng, tmp_path, opened, tiny_tiles):
    zarr.create_array(tmp_path / "x.zarr", data=rng.normal(size=(1000, 5)), chunks=(100, 5))
    bigpca.pca(tmp_path / "x.zarr", observations=range(250, 450))
    assert sorted(opened) == [(2, 0), (3, 0), (4, 0)]


@pytest.mark.parametrize(("compressors", "rows", "reads"), [("auto", 10**5, 1), ("auto", 10**6, 2), (None, 10**5, 2)])
def test_data_is_kept_where_that_is_quicker_than_reading_it_again(compressors, rows, reads, tmp_path):
    stored = zarr.create_array(tmp_path, shape=(rows, 200), chunks=(10**4, 200), dtype="f4", compressors=compressors)
    assert bigpca.plan(stored, 5, memory="4GB").reads == reads


def test_a_sample_spares_a_stiff_matrix_the_pass_that_would_fail(tmp_path, opened):
    x = with_spectrum(500_000, 8, np.logspace(0, -8, 8))
    zarr.create_array(tmp_path / "x.zarr", data=x, chunks=(100_000, 8), compressors=None)
    result = bigpca.pca(tmp_path / "x.zarr", scores=False, memory="25MB")
    assert result.attrs["solver"] == "tsqr"
    assert len(opened) == 5 + 1


def test_a_job_that_cannot_fit_is_refused_unread_with_a_budget_that_works(rng):
    data, reads = counting(x := rng.normal(size=(1500, 700)), (500, 700))
    with pytest.raises(BudgetError, match=r'needs (\d+MB).*budget is 10MB.*memory="\1"') as refusal:
        bigpca.pca(data, 3, memory="10MB")
    assert not reads
    assert_pca(bigpca.pca(data, 3, memory=refusal.value.needed), x, rtol=1e-4)


def test_escalation_past_the_budget_is_an_error_not_a_wrong_answer():
    x = with_spectrum(1000, 700, np.logspace(0, -8, 20))
    with pytest.raises(BudgetError, match="needs tsqr") as refusal:
        bigpca.pca(x, 20, memory="25MB")
    assert bigpca.pca(x, 20, memory=refusal.value.needed).attrs["solver"] == "tsqr"


def test_huge_plans():
    wide = da.ones((20_000, 110_000), dtype="i1", chunks=(1000, 10_000))
    assert "20,000 x 20,000 cross product" in str(bigpca.plan(wide, 50, memory="40GB", solver="gram"))
    with pytest.raises(BudgetError, match="budget is 2000MB"):
        bigpca.pca(wide, 50, memory="2GB", solver="gram")
    assert "would not fit" in bigpca.plan(wide, 50, memory="2GB").reason
    wider = da.ones((50_000, 110_000), dtype="i1", chunks=10_000)
    assert bigpca.plan(wider, 50, memory="9TB").solver == "krylov"
    with pytest.raises(bigpca.BigPCAError, match="any memory budget"):
        bigpca.pca(wider, memory="9TB")


def test_the_peak_does_not_grow_with_the_rows(tmp_path):
    peaks = set()
    for rows in (10**6, 10**9):
        array = zarr.create_array(tmp_path / f"{rows}.zarr", shape=(rows, 200), chunks=(10_000, 200), dtype="f4")
        peaks.add(bigpca.plan(array, 10, memory="300MB", out=tmp_path / "pcs.zarr").peak)
    assert len(peaks) == 1


@pytest.mark.parametrize("n_components", [6, 0.99])
@pytest.mark.parametrize("lazy", [True, False])
def test_scores_that_do_not_fit_stay_lazy(n_components, lazy, rng, tmp_path):
    x = rng.normal(size=(600_000, 6))
    result = bigpca.pca(da.from_array(x, chunks=(20_000, 6)) + 0 if lazy else x, n_components, memory="25MB")
    assert isinstance(result.scores.data, da.Array)
    bigpca.save(result, tmp_path / "pcs.zarr")
    assert_pca(bigpca.open_result(tmp_path / "pcs.zarr"), x)


def test_the_default_budget_follows_slurm_and_cgroups(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "200")
    assert bigpca.plan(np.eye(3)).memory == 100 * 2**20
    files = {"job/step/memory.max": "max", "job/memory.max": "5000", "memory/old/memory.limit_in_bytes": "7000"}
    for name, text in itertools.chain(files.items(), [("cgroup", "4:memory:/old\n2:cpu:/job\n0::/job/step\n")]):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert sorted(resources._cgroup_limits(tmp_path / "cgroup", tmp_path)) == [5000, 7000]
