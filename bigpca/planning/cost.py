"""Rough seconds for each solver, by which ``auto`` chooses and Krylov sets its block.

The rates are those of one current core. Only their ratios matter, and a wrong choice is bounded: Krylov hands
over to Gram once it has spent what Gram would have.
"""

import math

import numpy as np

from bigpca.engine import Resources
from bigpca.matrix import Matrix
from bigpca.planning.route import Route

_TILE_ELEMENT, _CACHED_ELEMENT = 0.8e-9, 0.25e-9  # Copying and centring, in a long tile and in one that stays in cache.
_MULTIPLY = 1 / 55e9  # And adding, in float32, in BLAS.
_SPARSE_PAIR = 0.3e-9  # For the square of a line's entries, while the cross product is in cache.
_SPARSE_PANEL = 1.3e-9  # One entry through a cache line of vectors, and back.
_SPARSE_TURN = 20e-9
_EIGH_CUBE = 2.7e-11
_PASS, _CLUSTER_PASS = 0.0015, 0.03  # Scheduling.
_BLOCKS = (16, 32, 48, 64, 96, 128)


def gram_seconds(matrix: Matrix, resources: Resources, precision: str, route: Route) -> float:
    long, short = max(matrix.shape), min(matrix.shape)
    work = long * short * (_TILE_ELEMENT + short / 2 * _multiply(precision))
    if entries := _entries(matrix):
        work = min(work, entries**2 / long * _SPARSE_PAIR * (1 + short / 8000))
    return (work + _preparing(matrix, route)) / _lanes(resources, route) + _EIGH_CUBE * short**3


def krylov_block(
    matrix: Matrix, resources: Resources, precision: str, route: Route, count: int, widest: int
) -> tuple[int, int, float]:
    """The best block, with the passes and the seconds that it should take. Wide blocks save passes, not products."""
    lanes, size, entries = _lanes(resources, route), route.tiler.across.size, _entries(matrix)
    reading = 0.0 if route.copy else _reading(matrix)

    def estimate(block: int) -> tuple[float, int, int]:
        # The more components, the likelier that the last lie in noise, where they part slowly.
        passes = round(3.5 + (20 + 1.6 * count + count**2 / 80) / block)
        if entries:
            work = entries * _SPARSE_PANEL * (0.2 + block * np.dtype(precision).itemsize / 64)
        else:
            copying = _CACHED_ELEMENT if route.tiler.by_rows else _TILE_ELEMENT
            work = math.prod(matrix.shape) * (copying + 2 * block * _multiply(precision))
        serial = (
            (_CLUSTER_PASS if resources.workers and not route.sweep.light else _PASS)
            + 3 * size * passes * block**2 * _multiply("float64")
            + 1e-10 * (passes * block) ** 3
        )
        return (passes + 1) * ((reading + work) / lanes + serial) + _preparing(matrix, route) / lanes, block, passes

    seconds, block, passes = min(estimate(block) for block in _BLOCKS if block <= widest)
    return block, passes, seconds


def _multiply(precision: str) -> float:
    return _MULTIPLY * np.dtype(precision).itemsize / 4


def _entries(matrix: Matrix) -> float:
    sparsity = matrix.sparsity
    return max(1.0, sparsity.entries * sparsity.share) if sparsity else 0


def _lanes(resources: Resources, route: Route) -> int:
    return route.sweep.threads * max(1, resources.workers)


def _reading(matrix: Matrix) -> float:
    return 0 if matrix.store.resident else matrix.store.nbytes * matrix.store.pace


def _preparing(matrix: Matrix, route: Route) -> float:
    return _reading(matrix) + (_SPARSE_TURN * _entries(matrix) if route.turns else 0)
