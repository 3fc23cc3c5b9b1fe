"""What a process has to load before it answers."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bigpca.blocks import compiling, kernels


def printed(code, folder, **environment):
    command = [sys.executable, "-c", f"import sys\n{code}"]
    return subprocess.run(command, cwd=folder, env=os.environ | environment, check=True, capture_output=True, text=True)


def loaded_by(arguments, folder):
    code = f"from bigpca.cli import main\ntry: main({arguments!r})\nexcept SystemExit: print(*sys.modules)"
    return set(printed(code, folder).stdout.split())


def test_help_loads_no_arrays(tmp_path):
    assert not {"numpy", "dask", "pandas"} & loaded_by(["fit", "--help"], tmp_path)


def test_a_small_table_loads_neither_the_compiler_nor_zarr(tmp_path):
    (tmp_path / "x.csv").write_text("name,a,b\nr,1,2\ns,3,1\nt,0,7\n")
    loaded = loaded_by(["fit", "x.csv"], tmp_path)
    assert "bigpca.fit" in loaded
    assert not {"zarr", "numba.np.arraymath", "distributed"} & loaded


def test_first_calls_from_several_threads_import_in_turn(tmp_path):
    code = """
import bigpca, threading
from concurrent.futures import ThreadPoolExecutor
class Watch:
    def find_spec(self, name, *others):
        order.append(threading.get_ident())
order, names = [], ["pca", "PCA", "moments", "covariance", "open_result", "steps"]
sys.meta_path.insert(0, Watch())
with ThreadPoolExecutor(len(names)) as pool:
    list(pool.map(lambda name: getattr(bigpca, name), names))
print(sum(a != b for a, b in zip(order, order[1:])) < len(names))
"""
    assert printed(code, tmp_path).stdout.strip() == "True"


FIT = "import bigpca, numpy\nprint(float(bigpca.pca(numpy.eye(3), 1).explained_variance[0].round(9)))"


def test_kernels_are_compiled_once(tmp_path):
    settings = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1"}
    first, second = (printed(FIT, tmp_path, **settings).stdout for _ in range(2))
    assert "data saved" in first
    assert "data loaded" in second and "data saved" not in second


def test_kernels_work_where_no_cache_can_be_written(tmp_path):
    refusal = "import numba.core.caching as c\nc.CacheImpl._locator_classes = []\n"
    assert printed(refusal + FIT, tmp_path).stdout.strip() == "0.5"


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@given(st.integers(1, 9), st.integers(1, 40), st.booleans(), st.integers(0, 99))
def test_a_kernel_gives_the_same_bits_before_it_is_compiled(dtype, rows, columns, weighted, seed):
    rng = np.random.default_rng(seed)
    tile, (origin, shift) = rng.normal(50, 3, (rows, columns)).astype(dtype), rng.normal(size=(2, columns))
    weights, gaps = rng.random(rows * weighted), np.where(rng.random(tile.shape) < 0.2, [[np.nan]], tile).astype(dtype)
    gaps[0, 0] = np.inf
    compiling.load_compiler()
    for kernel, *arguments in [
        (kernels.column_sums, tile, origin, weights),
        (kernels.center_columns, tile, origin, shift, weights),
        (kernels.subtract_center, tile, np.where(origin > 1, np.nan, origin)),
        (kernels.column_squares, tile),
        (kernels.zero_gaps, gaps, 5),
    ]:
        ours, theirs = ([arguments[0].copy(), *arguments[1:]] for _ in range(2))
        np.testing.assert_array_equal(kernel.__wrapped__(*ours), kernel(*theirs))
        np.testing.assert_array_equal(ours[0], theirs[0])
