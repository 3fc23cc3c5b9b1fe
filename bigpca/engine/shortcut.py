"""A short pass over blocks that the workers hold, run without a graph.

Scheduling a graph takes some 30 ms, which can be half of such a pass; calling the workers takes 3. This gives
the same bits as the graph, and leaves it to that if a worker or a block has gone.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from bigpca.engine.cluster import ask_workers
from bigpca.engine.graph import Work, in_pairs, merge, shares
from bigpca.stores import Box, OnWorkers


def fold_where_kept(client: Any, store: OnWorkers, boxes: Sequence[Box], work: Work, workers: int) -> Any:
    """The summary, or None unless each share of the boxes lies whole on a worker of its own, and stays there."""
    holders, dealt = client.who_has(store.futures), dict[str, Sequence[Box]]()
    for share in filter(None, shares(boxes, workers)):
        homes = set.intersection(*(set(holders.get(key, ())) for box in share for key in store.keys(box))) - set(dealt)
        if not homes:
            return None
        dealt[min(homes)] = share
    answers = ask_workers(client, _fold_share, store, dealt, work, workers=list(dealt))
    sums = [answers.get(address) for address in dealt]
    return None if any(part is None for part in sums) else in_pairs(sums, merge)


async def _fold_share(store: OnWorkers, dealt: dict[str, Sequence[Box]], work: Work, dask_worker: Any) -> Any:
    """It runs in the worker's own pool of threads, and so takes turns with other tasks."""
    try:
        parts = [
            (store.bound(box, iter([dask_worker.data[key] for key in store.keys(box)])), [box])
            for box in dealt[dask_worker.address]
        ]
    except KeyError:
        return None
    submit = dask_worker.executor.submit
    sums = await asyncio.gather(*(asyncio.wrap_future(submit(work, *part)) for part in parts))
    return await asyncio.wrap_future(submit(in_pairs, sums, merge))
