"""The answer does not depend on shape, chunking, dtype, container or route."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import bigpca
from tests.oracle import assert_pca

DTYPES = ["f8", "f4", "f2", "i1", "u1", "i2", "i4", "u8", ">f4", "bool", "longdouble"]
seeds = st.integers(0, 1000)
solvers = st.sampled_from(["auto", "gram", "tsqr"])


def ragged(draw, length):
    cuts = draw(st.lists(st.integers(0, length), max_size=5))  # Repeats make empty chunks.
    return tuple(np.diff([0, *sorted(cuts), length]).tolist())


def contain(draw, x, folder):
    kind = draw(st.sampled_from(["numpy", "fortran", "dask", "unknown", "xarray", "frame", "zarr", "npy"]))
    if kind in ("dask", "unknown", "xarray"):
        lazy = da.from_array(x, chunks=tuple(ragged(draw, n) for n in x.shape)).map_blocks(np.array, dtype=x.dtype)
        if kind == "unknown" and min(x.shape) > 1:  # Dask itself miscounts an axis of length 1 with empty chunks.
            return lazy[da.ones(len(x), dtype=bool, chunks=lazy.chunks[:1])]
        return xr.DataArray(lazy) if kind == "xarray" else lazy
    if kind == "frame" and x.ndim == 2 and x.dtype.isnative:
        return pd.DataFrame(x)
    if kind == "zarr" and x.dtype != np.longdouble:
        chunks = tuple(draw(st.integers(max(1, n // 4), n + 2)) for n in x.shape)
        zarr.create_array(folder / "x.zarr", data=x, chunks=chunks, zarr_format=draw(st.sampled_from([2, 3])))
        return folder / "x.zarr"
    if kind == "npy":
        np.save(folder / "x.npy", np.asarray(x, order=draw(st.sampled_from("CF"))))
        return folder / "x.npy"
    return np.asfortranarray(x) if kind == "fortran" else x


@pytest.mark.parametrize("route", [None, "tiny_tiles", "via_scratch"])
def test_any_matrix_matches_the_svd(route, request, tmp_path_factory):
    if route:
        request.getfixturevalue(route)

    @settings(max_examples=120)
    @given(st.data(), st.integers(3, 40), st.integers(1, 40), st.sampled_from(DTYPES), seeds, solvers)
    def check(data, n, p, dtype, seed, solver):
        draw, rng = data.draw, np.random.default_rng(seed)
        x = (rng.random((n, p)) < 0.5 if dtype == "bool" else rng.uniform(1, 100, (n, p))).astype(dtype)
        options = {"center": draw(st.booleans()), "scale": draw(st.booleans()), "ddof": draw(st.integers(0, 2))}
        assume((x != x[0]).any(axis=0).all())
        k, transpose = draw(st.none() | st.integers(1, min(n, p))), draw(st.booleans())
        stored = contain(draw, x.T if transpose else x, tmp_path_factory.mktemp("data"))
        result = bigpca.pca(stored, k, transpose=transpose, solver=solver, **options)
        assert result.sizes["component"] == (k or min(n, p))
        assert_pca(result, x, **options)
        projected = bigpca.project(result, stored)
        assert_allclose(projected, result.scores, atol=1e-6 * float(result.singular_values[0]))

    check()


@pytest.mark.parametrize("route", ["tiny_tiles", "via_scratch"])
def test_any_field_with_land_and_subsets_matches_the_svd(route, request, tmp_path_factory):
    request.getfixturevalue(route)

    @settings(max_examples=100)
    @given(st.data(), st.integers(6, 50), st.lists(st.integers(1, 6), min_size=1, max_size=3), seeds, solvers)
    def check(data, n, shape, seed, solver):
        draw, rng = data.draw, np.random.default_rng(seed)
        x = rng.normal(280, 1, (n, *shape))
        land, cells, rows = rng.random(shape) < 0.2, rng.random(shape) < 0.7, rng.random(n) < 0.7
        cells, rows = cells | draw(st.booleans()), rows | draw(st.booleans())
        assume((cells & ~land).any() and rows.sum() > 2)
        x[:, land] = np.nan
        axis = draw(st.integers(0, len(shape)))
        stored = contain(draw, np.moveaxis(x, 0, axis).copy(), tmp_path_factory.mktemp("data"))
        where = {"observation_dim": axis, "observations": rows, "features": cells}
        result = bigpca.pca(stored, solver=solver, scale=(scale := draw(st.booleans())), **where)
        used = x[rows][:, cells & ~land]
        assert_pca(result, used, scale=scale)
        assert (result.center.notnull().values == (~land[cells] if len(shape) == 1 else cells & ~land)).all()
        assert_allclose(bigpca.project(result, stored, observations=rows), result.scores, atol=1e-8)
        rebuilt = bigpca.reconstruct(result).values.reshape(len(used), -1)
        assert_allclose(rebuilt[:, ~np.isnan(rebuilt[0])], used)
        moments = bigpca.moments(stored, **where)
        assert_allclose(moments["std"].values[moments["count"].values > 0], used.std(axis=0, ddof=1))

    check()


def test_scratch_files_are_removed(via_scratch, rng):
    x = rng.normal(size=(10, 40))
    assert "temporary folder" in str(bigpca.plan(x))
    assert_pca(bigpca.pca(x), x)
    x[3, 3] = np.nan
    with pytest.raises(bigpca.BigPCAError, match="missing"):
        bigpca.pca(x)
    assert not list(via_scratch.iterdir())
