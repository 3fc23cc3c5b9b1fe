"""The limit on BLAS threads holds inside tasks, and never outlasts them."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import dask.array as da
from threadpoolctl import threadpool_info

import bigpca
from bigpca.engine.blas import one_blas_thread


def blas_threads():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_the_limit_is_lifted_when_the_first_task_is_not_the_last():
    before, first_task, second_task = blas_threads(), ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        first.submit(first_task.enter_context, one_blas_thread()).result()
        second.submit(second_task.enter_context, one_blas_thread()).result()
        first.submit(first_task.close).result()
        during = second.submit(blas_threads).result()
        second.submit(second_task.close).result()
    assert set(during) == {1}
    assert blas_threads() == before


def test_fits_leave_blas_as_they_found_it_and_give_the_same_bits(rng):
    before, x = blas_threads(), da.from_array(rng.normal(size=(8000, 300)), chunks=(700, 300))
    first, *others = (bigpca.pca(x, 5, solver="tsqr") for _ in range(6))
    assert blas_threads() == before
    assert all(first.identical(other) for other in others)
