"""Shuffle each line of a tile on its own."""

from dataclasses import replace

import numpy as np

from bigpca.blocks import Array
from bigpca.blocks.compiling import compiled
from bigpca.blocks.sparse import Sparse, Values


def shuffled(values: Values, seeds: Array) -> Values:
    """A line's order depends on its seed alone, so that every read of it gives the same."""
    if isinstance(values, Sparse):
        return replace(values, indices=_distinct_places(values.indptr, values.width, seeds))
    places = _distinct_places(np.arange(len(values) + 1) * values.shape[1], values.shape[1], seeds)
    return np.take_along_axis(values, places.reshape(values.shape), axis=1)


@compiled
def _distinct_places(indptr: Array, width: int, seeds: Array) -> Array:
    """The first steps of a Fisher-Yates shuffle for each line, driven by a 64-bit congruential generator."""
    deck, places = np.arange(width), np.empty(indptr[-1], np.uint32)
    for i in range(len(seeds)):
        line, state = places[indptr[i] : indptr[i + 1]], seeds[i]
        for e in range(len(line)):
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = e + int((state >> np.uint64(11)) * 2.0**-53 * (width - e))
            line[e], deck[other] = deck[other], deck[e]
        for e in range(len(line)):  # Only the places that were drawn, and the first ones, have changed.
            deck[e], deck[line[e]] = e, line[e]
    return places
