"""The first pass: the moments of every feature and, in the same read, a factor of the centred matrix.

Tiles of whole observations merge their moments, and are scaled afterwards, in the factor. Tiles of
whole features have all that it takes to centre and scale them at once.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bigpca.blocks import Array
from bigpca.matrix import Tile
from bigpca.passes.features import Scaling
from bigpca.passes.reader import Reader
from bigpca.passes.sinks import ArraySink, Sink, Written
from bigpca.summaries import Factor, Gaps, Moments, Scatter

_AS_THEY_ARE = Scaling(center=True, scale=False, ddof=0)


def summarise(reader: Reader, summary: Any = None, scaling: Scaling = _AS_THEY_ARE) -> tuple[Moments, Any]:
    """The moments and, if its class is given, a factor over the side that tiles span."""
    n, p = reader.matrix.shape
    label = "Moments" if summary is None else "Factoring"
    if reader.route.tiler.by_rows:
        result = reader.fold(partial(summarise_rows, summary, p), label)
        return (result, None) if summary is None else result
    table = np.empty((p, 5))
    sink = ArraySink(table)
    factor = reader.fold(partial(_summarise_columns, summary, n, scaling, sink), label).finish(sink)
    mean, m2, *gaps = table.T
    return Moments(n, mean, np.zeros(p), m2, Gaps(*gaps)), factor


def summarise_rows(summary: Any, width: int, tiles: Iterator[Tile]) -> Any:
    moments: Any = None

    def centred() -> Iterator[Array]:
        nonlocal moments
        for where, values in tiles:
            assert isinstance(where, slice)
            moments = (moments or Moments.before(values)).absorb(values, where.start)
            yield values

    factor = _factor(summary, centred(), width)
    return moments if factor is None else Scatter(moments, factor)


def standardise_columns(values: Array, scaling: Scaling) -> Moments:
    """Centre and scale a tile of whole features in place."""
    moments = Moments.before(values).absorb(values, 0)
    if not scaling.center:
        values += moments.mean
    if scaling.scale:
        values *= scaling.weights(moments)
    return moments


def _summarise_columns(summary: Any, height: int, scaling: Scaling, sink: Sink, tiles: Iterator[Tile]) -> Written:
    pending: list[Tile] = []

    def standardised() -> Iterator[Array]:
        for where, values in tiles:
            moments = standardise_columns(values, scaling)
            pending.extend(sink.write([Tile(where, np.column_stack([moments.mean, moments.m2, *moments.gaps]))]))
            yield values.T

    return Written(_factor(summary, standardised(), height), sink, pending)


def _factor(summary: Any, rows: Iterator[Array], size: int) -> Factor | None:
    if summary is not None:
        return summary.of(rows, size)
    for _ in rows:
        pass
    return None
