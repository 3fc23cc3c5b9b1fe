"""Passes that can be taken up again: run in rounds, with the sum so far saved after each."""

import json
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import accumulate, pairwise
from time import perf_counter
from typing import Any

from dask.base import tokenize

from bigpca.engine import Engine, Sweep
from bigpca.engine.checkpoint import Checkpoint, digest
from bigpca.libraries import zarr
from bigpca.matrix import Matrix, Source, Tile, Tiler
from bigpca.options import Options
from bigpca.passes.sinks import Sink
from bigpca.paths import as_path, check_apart, files_under, reaching, resolved
from bigpca.steps import Step
from bigpca.stores import Compressed, Computed, InMemory, Store
from bigpca.stores.zarr_chunks import ZarrChunks
from bigpca.version import __version__

_SAMPLES, _SAMPLE = 4, 2**16  # Boxes, and elements in each.
_SLOW_SAVE = 0.5  # Seconds. After a longer one, saving waits so that it takes a tenth of the time at most.


def source_token(source: Source, from_path: bool) -> str:
    """What tells this data from any other, and from itself once rewritten."""
    with reaching(source.paths[0]) if source.paths else nullcontext():
        listings = {str(resolved(path)): sorted(files_under(path).items()) for path in source.paths}
    versioned = bool(listings) and all(
        files and all(version for _, (_, version) in files) for files in listings.values()
    )
    whole_file = versioned and (from_path or isinstance(source.store, ZarrChunks))
    return digest(listings, source.store.shape, source.store.dtype, None if whole_file else _content(source.store))


def _content(store: Store) -> Any:
    if isinstance(store, Compressed):
        return store.sparsity.major, tokenize(store.indptr), _content(store.indices), _content(store.data)
    if isinstance(store, Computed):
        return store.dask_arrays[0].name
    if isinstance(store, InMemory):
        return tokenize(vars(store).get("frame", vars(store).get("array")))
    # Another library reads it, from a file that may hold several such arrays.
    in_memory = isinstance(getattr(getattr(store, "array", None), "store", None), zarr.storage.MemoryStore)
    streams = store.streams(store.grid.largest) and math.prod(store.grid.largest) > _SAMPLE
    boxes = list((store.grid if streams else store.grid.grown(_SAMPLE)).boxes()) if all(store.shape) else []
    chosen = boxes if in_memory else [*boxes[: -1 : -(-len(boxes) // _SAMPLES) or 1], *boxes[-1:]]
    samples = (next(store.slabs(box, 1 if streams else None)).values for box in chosen)
    return "" if in_memory else getattr(store, "name", ""), *map(digest, samples)


def open_checkpoint(matrix: Matrix, tokens: Sequence[str], steps: Sequence[Step], options: Options) -> Checkpoint:
    assert options.checkpoint is not None
    folder = resolved(as_path(options.checkpoint, options.storage_options))
    check_apart(folder, matrix.paths)
    check_apart(folder, [] if options.out_path is None else [options.out_path], "output")
    sides = (part for side in (matrix.observations, matrix.features) for part in side)
    labels = {str(name): tokenize(v.values) for name, v in matrix.labels.coords.variables.items()}
    asked = [options.recorded(), options.at_most, [(step.name, step.parameters()) for step in steps]]
    asked += [options.transpose, options.observation_dim]  # Each input of a list is turned before it is stacked.
    identity = {
        "version": __version__,
        "data": digest(tokens),
        "options": digest(json.dumps(asked, default=lambda value: value.tolist()), sorted(labels.items()), *sides),
    }
    return Checkpoint(folder, identity)


def fold_in_rounds(
    engine: Engine,
    key: str,
    filled: Callable[[], tuple[Store, Sweep]],
    tiler: Tiler,
    work: Callable[[Any], Any],
    rounds: int,
    sink: Sink | None,
    label: str | None,
) -> Any:
    """With a sink, ``work`` gives a `Written` with all its rows. They are saved, and then written.

    Progress is counted along the tiled side, so that it holds for another plan, if that has a box ending there.
    """
    checkpoint, length = engine.checkpoint, tiler.along.size
    assert checkpoint is not None
    done, saved_layout, summary, parts = checkpoint.load(key) or (0, "", None, [])
    if done < length:
        store, sweep = filled()
        boxes = tiler.touched(sweep.grid.boxes(), store)
        ends = [0, *accumulate(map(tiler.along.count, boxes))]
        layout = digest(boxes) if len(tiler.along.axes) > 1 else ""  # Other boxes of a field could cover other cells.
        if done not in ends or saved_layout != layout:
            done, summary, parts = 0, None, []
    pending: list[Tile] = []
    for part in parts:
        pending = sink.write(pending + checkpoint.load(f"{key}-{part[0]}-{part[1]}"))  # type: ignore[union-attr]
    if done == length:
        return summary

    lanes, start, next_save = sweep.threads * max(1, engine.resources.workers), ends.index(done), 0.0
    step = lanes * -(-len(boxes) // (lanes * rounds))
    with engine.bar(label, boxes[start:]) as advance:
        for first, last in pairwise([start, *range(start - start % step + step, len(boxes), step), len(boxes)]):
            found = engine.fold(store, sweep, boxes[first:last], work, None, advance)
            if sink:
                parts = [*parts, (ends[first], ends[last])]
                checkpoint.save(f"{key}-{ends[first]}-{ends[last]}", found.pending)
                pending, found = sink.write(pending + found.pending), found.summary
            summary = engine.merge(summary, found)
            if (now := perf_counter()) >= next_save or last == len(boxes):
                checkpoint.save(key, (ends[last], layout, summary, parts))
                took = perf_counter() - now
                next_save = now + 10 * took if took > _SLOW_SAVE else 0.0
    return summary
