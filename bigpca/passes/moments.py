"""The first pass: the moments of every feature and, in the same read, a factor of the centred matrix.

Tiles of whole observations merge their moments, and are scaled afterwards, in the factor. Tiles of
whole features have all that it takes to centre and scale them at once.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.products import Shifted
from bigpca.blocks.sparse import Sparse
from bigpca.engine import Engine
from bigpca.matrix import Matrix, Tile
from bigpca.passes.features import Scaling
from bigpca.passes.reader import Reader
from bigpca.passes.sinks import ArraySink, Sink, Written
from bigpca.planning import plan_moments
from bigpca.summaries import Factor, Gaps, Moments, Scatter, Tally

_AS_THEY_ARE = Scaling(center=True, scale=False, ddof=0)


def moments_of(matrix: Matrix, engine: Engine) -> Moments:
    """The moments alone, by whichever side is quicker to read."""
    with Reader(matrix, engine) as reader:
        reader.follow(plan_moments(matrix, engine.resources))
        return summarise(reader)[0]


def summarise(
    reader: Reader, summary: Any = None, scaling: Scaling = _AS_THEY_ARE, precision: str | None = None
) -> tuple[Moments, Any]:
    """The moments and, if its class is given, a factor over the side that tiles span.

    Dense rows are multiplied in their tiles' precision, or rounded to another once they are centred.
    """
    (n, p), sparsity = reader.matrix.shape, reader.matrix.sparsity
    label = "Moments" if summary is None else "Factoring"
    if reader.route.tiler.by_rows:
        result = reader.fold(
            partial(
                summarise_rows,
                summary,
                p,
                most_full=sparsity.full_columns(n) if sparsity else 0,
                scaling=scaling,
                precision=precision,
            ),
            label,
            str(summary),
            cached=summary is None,
        )
        moments, factor = (result, None) if summary is None else result
        return moments._replace(n=n), factor  # Weights sum to that, but for rounding.
    table = np.empty((p, 5))
    factor = reader.write(partial(_summarise_columns, summary, n, scaling), ArraySink(table), label, str(summary))
    mean, m2, *gaps = table.T
    return Moments(n, mean, np.zeros(p), m2, Gaps(*gaps)), factor


def summarise_rows(
    summary: Any,
    width: int,
    tiles: Iterator[Tile],
    most_full: int = 0,
    scaling: Scaling = _AS_THEY_ARE,
    precision: str | None = None,
) -> Any:
    tally, first = Tally(width), next(tiles)
    weighted = ((where.start, values, scaling.of_rows(where)) for where, values in chain([first], tiles))  # type: ignore[union-attr]
    rows = ((tally.absorb(values, start, None, weights), weights) for start, values, weights in weighted)
    sparse = isinstance(first.values, Sparse)
    del first
    if summary and sparse:
        factor = summary.about_means(rows, width, most_full, tally)
    else:
        factor = _factor(summary, (np.asarray(values, precision) if summary else values for values, _ in rows), width)
    return tally.moments() if factor is None else Scatter(tally.moments(), factor)


def standardised_lines(tile: Tile, scaling: Scaling) -> tuple[Moments, Array | Shifted]:
    """Centre, scale and weigh a tile of whole features, in place if it is dense, and give it with a row for each.

    It must be dense if the observations have weights.
    """
    values, scaling = tile.values, scaling.for_features(tile.where)
    if isinstance(values, Sparse):
        # These lines are mostly zero, so their squares cannot dwarf their variance.
        n, squares = values.width, values.with_data(np.square(values.data, dtype=np.float64)).line_sums()
        mean = values.line_sums() / n
        moments = Moments(n, mean, np.zeros(len(mean)), squares - n * mean**2, Gaps.none(len(mean)))
        weights = scaling.weights(moments)
        return moments, Shifted(
            values.scaled(weights) if scaling.multiplies else values, mean * weights * scaling.center
        )
    moments = Moments.before(values).absorb(values, 0, scaling.rows)._replace(n=len(values))
    if not scaling.center:
        values += np.outer(np.sqrt(scaling.rows), moments.mean) if len(scaling.rows) else moments.mean
    if scaling.multiplies:
        values *= scaling.weights(moments)
    return moments, values.T


def _summarise_columns(summary: Any, height: int, scaling: Scaling, sink: Sink, tiles: Iterator[Tile]) -> Written:
    pending: list[Tile] = []

    def standardised() -> Iterator[Array | Shifted]:
        for tile in tiles:
            moments, lines = standardised_lines(tile, scaling)
            pending.extend(sink.write([Tile(tile.where, np.column_stack([moments.mean, moments.m2, *moments.gaps]))]))
            yield lines

    return Written(_factor(summary, standardised(), height), sink, pending)


def _factor(summary: Any, rows: Iterator[Any], size: int) -> Factor | None:
    if summary is not None:
        return summary.of(rows, size)
    for _ in rows:
        pass
    return None
