"""Passes that can be taken up again: run in rounds, with the sum so far saved after each."""

import json
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from time import perf_counter
from typing import Any

from dask.base import tokenize

from bigpca.engine import Engine, Sweep
from bigpca.engine.journal import Journal, digest
from bigpca.matrix import Matrix, Source, Tile, Tiler
from bigpca.options import Options
from bigpca.passes.sinks import Sink
from bigpca.paths import as_path, check_apart, files_under, resolved
from bigpca.steps import Step
from bigpca.stores import Compressed, Computed, InMemory, Store
from bigpca.version import __version__

_SLOW_SAVE = 0.5  # Seconds. After a longer one, saving waits so that it takes a tenth of the time at most.


def source_token(source: Source, from_path: bool) -> str:
    """What tells this data from any other, and from itself once rewritten."""
    listings = [sorted(files_under(path).items()) for path in source.paths]
    return digest(listings, source.store.shape, source.store.dtype, None if from_path else _content(source.store))


def _content(store: Store) -> Any:
    if isinstance(store, Compressed):
        return tokenize(store.indptr), *([_content(store.indices), _content(store.data)] if store.resident else [])
    if isinstance(store, Computed):
        return store.dask_arrays[0].name
    if isinstance(store, InMemory):
        return tokenize(vars(store).get("frame", vars(store).get("array")))
    # A file may hold several arrays of one shape.
    return tokenize(store.read(next(store.grid.grown(2**12).boxes())))


def open_journal(matrix: Matrix, tokens: Sequence[str], steps: Sequence[Step], options: Options) -> Journal:
    assert options.checkpoint is not None
    folder = resolved(as_path(options.checkpoint, options.storage_options))
    check_apart(folder, [*matrix.paths, *([] if options.out_path is None else [options.out_path])])
    sides = (part for side in (matrix.observations, matrix.features) for part in side)
    labels = {str(name): tokenize(v.values) for name, v in matrix.labels.coords.variables.items()}
    asked = [options.recorded(), options.at_most, [(step.name, step.parameters()) for step in steps]]
    identity = {
        "version": __version__,
        "data": digest(tokens),
        "options": digest(json.dumps(asked, default=lambda value: value.tolist()), sorted(labels.items()), *sides),
    }
    return Journal(folder, identity)


def fold_in_rounds(
    engine: Engine,
    key: str,
    filled: Callable[[], tuple[Store, Sweep]],
    tiler: Tiler,
    work: Callable[[Any], Any],
    rounds: int,
    sink: Sink | None,
    label: str,
) -> Any:
    """With a sink, ``work`` gives a `Written` with all its rows. They are saved, and then written.

    Progress is counted along the tiled side, so that it holds for another plan, if that has a box ending there.
    """
    journal, length = engine.journal, tiler.along.size
    assert journal is not None
    done, saved_layout, summary, parts = journal.load(key) or (0, "", None, [])
    if done < length:
        store, sweep = filled()
        boxes = tiler.touched(sweep.grid.boxes(), store)
        ends = [0, *accumulate(map(tiler.along.count, boxes))]
        layout = digest(boxes) if len(tiler.along.axes) > 1 else ""  # Other boxes of a field could cover other cells.
        if done not in ends or saved_layout != layout:
            done, summary, parts = 0, None, []
    pending: list[Tile] = []
    for part in parts:
        pending = sink.write(pending + journal.load(f"{key}-{part[0]}-{part[1]}"))  # type: ignore[union-attr]
    if done == length:
        return summary

    lanes, start, next_save = sweep.threads * max(1, engine.resources.workers), ends.index(done), 0.0
    step = lanes * -(-len(boxes) // (lanes * rounds))
    with engine.bar(label, boxes[start:]) as advance:
        for first, last in pairwise([start, *range(start - start % step + step, len(boxes), step), len(boxes)]):
            found = engine.fold(store, sweep, boxes[first:last], work, None, advance)
            if sink:
                parts = [*parts, (ends[first], ends[last])]
                journal.save(f"{key}-{ends[first]}-{ends[last]}", found.pending)
                pending, found = sink.write(pending + found.pending), found.summary
            summary = engine.merge(summary, found)
            if (now := perf_counter()) >= next_save or last == len(boxes):
                journal.save(key, (ends[last], layout, summary, parts))
                took = perf_counter() - now
                next_save = now + 10 * took if took > _SLOW_SAVE else 0.0
    return summary
