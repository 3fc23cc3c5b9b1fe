"""Sparse matrices give the answer of the same matrix held dense, whatever their container and solver."""

import anndata
import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import bigpca
from bigpca import BigPCAError
from bigpca.stores.zarr_files import ChunkFiles
from tests.oracle import assert_iterated, assert_pca, counts, variances

SOLVERS = ["gram", "tsqr", "krylov"]
CONTAINERS = {
    "csr": sp.csr_array,
    "csc": sp.csc_matrix,
    "coo": sp.coo_array,
    "lil": sp.lil_matrix,
    "dask rows": lambda x: da.from_array(x, chunks=(7, -1)).map_blocks(sp.csr_array),
    "dask columns": lambda x: da.from_array(x, chunks=(-1, 3)).map_blocks(sp.csc_matrix),
    "dask squares": lambda x: da.from_array(x, chunks=(6, 5)).map_blocks(sp.csr_matrix),
    "dask, said to be dense": lambda x: da.from_array(x, chunks=9).map_blocks(sp.csr_array, meta=x[:0, :0]),
}


def check(result, x, **options):
    (assert_iterated if result.solver == "krylov" else assert_pca)(result, x, **options)


@settings(max_examples=200)
@given(
    n=st.integers(4, 60),
    p=st.integers(3, 60),
    density=st.sampled_from([0.1, 0.4, 1]),
    dtype=st.sampled_from(["f4", "f8", "i4", "u1", "?"]),
    container=st.sampled_from(list(CONTAINERS)),
    solver=st.sampled_from(SOLVERS),
    options=st.fixed_dictionaries({"center": st.booleans(), "scale": st.booleans()}),
    subset=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_container_and_solver(n, p, density, dtype, container, solver, options, subset, seed, via_scratch):
    rng = np.random.default_rng(seed)
    x = (rng.uniform(1, 9, (n, p)) * (rng.random((n, p)) < density)).astype(dtype)
    x[0], x[1] = 0, 1  # No feature is constant.
    rows, columns = (np.arange(size) < 3 if subset else np.ones(size, bool) for size in (n, p))
    rows, columns = rows | (rng.random(n) < 0.5), columns | (rng.random(p) < 0.5)
    data, part = CONTAINERS[container](x), x[rows][:, columns]
    result = bigpca.pca(data, 2, solver=solver, observations=rows, features=columns, **options)
    check(result, part, **options)
    again = bigpca.project(result, data, observations=rows)
    assert_allclose(again, result.scores, atol=1e-5 * float(abs(result.scores).max()))
    assert not list(via_scratch.iterdir())


@pytest.mark.parametrize("container", ["csr", "csc", "dask squares"])
def test_moments(container, tiny_tiles):
    x = counts(50, 30)
    stats = bigpca.moments(CONTAINERS[container](x))
    assert_allclose([stats["mean"], stats["variance"]], [x.mean(axis=0), x.var(axis=0, ddof=1)], rtol=1e-12)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("solver", SOLVERS)
def test_storage_does_not_matter(container, solver):
    result = bigpca.pca(container(np.array([[10, 0], [10, 2], [10, 0], [10, 2]])), 1, solver=solver)
    assert_allclose(result.components, [[0, 1]], atol=1e-12)
    assert_allclose(result.explained_variance, [4 / 3])


@pytest.mark.parametrize("container", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(300, 40), (40, 300)])
@pytest.mark.parametrize(("dtype", "offset"), [("f4", 1e6), ("f8", 1e12)])
def test_full_columns_with_a_large_mean_lose_no_digits(
    container, solver, shape, dtype, offset, tiny_tiles, eager_float32
):
    x = counts(*shape)
    shifted = (x + offset * (np.arange(shape[1]) % 9 == 0)).astype(dtype)
    result = bigpca.pca(container(shifted), 4, solver=solver)
    assert_allclose(result.explained_variance, variances(x)[:4], rtol=1e-6 if solver == "krylov" else 1e-10)
    assert_allclose(result.scores, (x - x.mean(axis=0)) @ result.components.values.T, atol=1e-3)


@pytest.mark.parametrize("container", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(80, 20), (20, 80)])
def test_gaps_and_constants(container, solver, shape, tiny_tiles):
    x = counts(*shape) + np.eye(*shape) + (np.arange(shape[0]) == 0)[:, None]
    x[:, 2], x[:, 3], x[:, 4] = np.nan, 0, 0.1
    with pytest.warns(bigpca.BigPCAWarning, match="2 constant features"):
        result = bigpca.pca(container(x), 3, solver=solver, scale=True)
    assert result.components[:, 2].isnull().all() and not result.components[:, 3:5].any()
    assert_allclose(result.explained_variance, variances(np.delete(x, [2, 3, 4], 1), scale=True)[:3], rtol=1e-6)
    assert_allclose(bigpca.project(result, container(x)), result.scores, atol=1e-9)
    x[17, 9] = np.nan
    with pytest.raises(BigPCAError, match=r"1 missing .* observation 17, feature 9"):
        bigpca.pca(container(x), 3, solver=solver)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("turned", [False, True])
def test_unsorted_and_repeated_indices_leave_the_users_matrix_alone(solver, turned, rng):
    arrays = rng.integers(1, 200, 600).astype("u1"), rng.integers(0, 12, 600), np.arange(0, 601, 15)
    matrix = sp.csr_array(tuple(array.copy() for array in arrays), shape=(40, 12))
    x = np.zeros((40, 12))
    np.add.at(x, (np.arange(600) // 15, arrays[1]), arrays[0])
    check(bigpca.pca(matrix.T if turned else matrix, 3, solver=solver), x.T if turned else x)
    for kept, original in zip((matrix.data, matrix.indices, matrix.indptr), arrays, strict=True):
        assert_array_equal(kept, original)


@pytest.mark.parametrize(
    ("array", "position", "value", "message"),
    [
        ("indices", 5, 30, "index 30, outside 0 to 29"),
        ("indices", -1, -1, "index -1"),
        ("indices", 0, 2**32 + 1, "index 4294967297"),
        ("indptr", 3, 10**6, "indptr falls at position 4"),
        ("indptr", -1, 10**6, "indptr runs from"),
        ("indptr", 0, -1, "indptr runs from"),
    ],
)
@pytest.mark.parametrize("holder", ["object", "dask", "h5ad"])
def test_corrupt_structure_is_refused(array, position, value, message, holder, tmp_path):
    data = matrix = sp.csr_array(counts(40, 30))
    matrix.indices, matrix.indptr = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
    if holder == "h5ad":
        anndata.AnnData(matrix).write_h5ad(data := tmp_path / "x.h5ad")
        with h5py.File(data, "r+") as file:
            values = file[f"X/{array}"][:].astype("i8")
            values[position] = value
            del file[f"X/{array}"]
            file[f"X/{array}"] = values
    getattr(matrix, array)[position] = value
    if holder == "dask":
        block = da.from_delayed(dask.delayed(lambda: matrix)(), matrix.shape, meta=sp.csr_array((0, 0)))
        data = da.concatenate([block, block], axis=1)
    with pytest.raises(BigPCAError, match=f"corrupt.*{message}"):
        bigpca.pca(data, 2)


def test_offsets_past_two_to_the_31(tmp_path):
    """The entries of the first rows are never written, so the file is small."""
    x, skipped, width = counts(30, 20), 120_000_000 // 1000, 20_000
    tail, before = sp.csr_array(x), skipped * width
    assert before > 2**31
    with h5py.File(tmp_path / "x.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (skipped + 30, width)})
        group["indptr"] = np.concatenate([np.arange(skipped) * width, before + tail.indptr.astype("i8")])
        for name in ("data", "indices"):
            values = getattr(tail, name)
            group.create_dataset(name, (before + tail.nnz,), values.dtype, chunks=(2**16,), compression=1)[before:] = (
                values
            )
        result = bigpca.pca(group, 3, observations=range(skipped, skipped + 30), features=range(20))
    assert_pca(result, x)


def write_sparse(path, x, **layout):
    matrix, group = sp.csr_array(x), zarr.open_group(path, mode="w")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": x.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), **layout)
    return path


@pytest.mark.parametrize(
    "layout",
    [{"chunks": (100,)}, {"chunks": (70,), "shards": (280,)}, {"chunks": (10**5,)}, {"chunks": (1,), "shards": (500,)}],
)
def test_any_chunking_of_the_arrays(layout, tmp_path, tiny_tiles):
    x = counts(60, 30)
    assert_pca(bigpca.pca(write_sparse(tmp_path / "x.zarr", x, **layout), 3), x)


@pytest.mark.parametrize("array", ["data", "indices"])
@pytest.mark.parametrize("layout", [{"chunks": (100,)}, {"chunks": (100,), "shards": (200,)}])
@pytest.mark.parametrize("damage", ["absent", "short"])
def test_a_damaged_chunk_is_named(array, layout, damage, tmp_path):
    chunk = write_sparse(tmp_path / "x.zarr", counts(60, 30), **layout) / array / "c" / "2"
    chunk.unlink() if damage == "absent" else chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(BigPCAError, match=f"chunk c/2 of .*x.zarr/{array}"):
        bigpca.pca(tmp_path / "x.zarr", 3)


def test_lost_pointers_are_not_taken_for_empty_rows(tmp_path):
    (write_sparse(tmp_path / "x.zarr", counts(60, 30), chunks=(20,)) / "indptr/c/0").unlink()
    with pytest.raises(BigPCAError, match=r"chunk c/0 of .*indptr"):
        bigpca.pca(tmp_path / "x.zarr", 3)


@pytest.mark.parametrize("solver", SOLVERS)
def test_data_that_fits_is_decoded_once(solver, tmp_path, monkeypatch):
    path, opened, stream = write_sparse(tmp_path / "x.zarr", counts(200, 90), chunks=(500,)), [], ChunkFiles._stream
    monkeypatch.setattr(ChunkFiles, "_stream", lambda self, key: opened.append((self.folder, key)) or stream(self, key))
    assert bigpca.plan(path, 3, solver=solver).reads == 1
    assert [folder.name for folder, _ in opened] == ["indptr"]
    opened.clear()
    bigpca.pca(path, 3, solver=solver)
    assert len(opened) == len(set(opened))


def test_lazy_scores_keep_the_turned_copy_that_they_read(rng):
    matrix = sp.random_array((600_000, 8), density=0.1, format="csc", rng=rng)
    result = bigpca.pca(matrix, 8, memory="85MB")
    assert isinstance(result.scores.data, da.Array)
    assert_pca(result, matrix.toarray())
