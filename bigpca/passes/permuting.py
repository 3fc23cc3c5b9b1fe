"""The spectrum that a matrix has once each feature is shuffled on its own, which leaves none related to another."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from bigpca.blocks import Array
from bigpca.blocks.shuffling import shuffled
from bigpca.blocks.sparse import Sparse, float_dtype
from bigpca.engine import Engine
from bigpca.matrix import Derived, Labels, Matrix, Side, Tile
from bigpca.options import Options
from bigpca.passes.reader import Reader
from bigpca.passes.session import Session
from bigpca.passes.solve import solve
from bigpca.planning import Planner


def shuffled_squares(session: Session, matrix: Matrix, scale: Array, options: Options, times: int) -> Iterator[Array]:
    """The squared singular values of so many shuffles. The matrix is turned once, to be read by features."""
    (n, p), sparse, dtype = matrix.shape, bool(matrix.sparsity), float_dtype(matrix.store.dtype)
    if len(matrix.features.axes) > 1:
        flat = Derived(session.by_rows(matrix), _unchanged, p, sparse, dtype)
        matrix = Matrix.of_rows(flat, matrix.labels, matrix)
    turned = replace(matrix, observations=matrix.features, features=matrix.observations)
    source, rng = session.by_rows(turned, times), np.random.default_rng(options.seed)
    labels, engine = Labels("observation", {"feature": p}, xr.Dataset()), Engine(session.engine.resources, False)
    with session.engine.bar("Shuffling", [source.store.whole] * times) as advance:
        for _ in range(times):
            transform = partial(_shuffle, rng.integers(2**64, size=p, dtype=np.uint64), 1 / scale)
            store = Derived(source, transform, n, sparse, dtype)
            null = Matrix(store, Side((1,), (n,)), Side((0,), (p,)), labels, held=source.held)
            with Reader(null, engine) as reader:
                yield solve(reader, Planner(null, options, engine.resources), None).squares
            if advance:
                advance(source.store.size_of(source.store.shape) // source.store.dtype.itemsize)


def _unchanged(tiles: Iterator[Tile], dense_rows: int) -> Iterator[Tile]:
    return tiles


def _shuffle(seeds: Array, factors: Array, tiles: Iterator[Tile], dense_rows: int) -> Iterator[Tile]:
    for where, values in tiles:
        if isinstance(values, Sparse):
            values = values.scaled(factors[where])
        else:
            values *= factors[where, None]
        yield Tile(where, shuffled(values, seeds[where]))
