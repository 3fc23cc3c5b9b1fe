"""Find the fastest route that fits the budget."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from bigpca.engine import SMALL, Resources
from bigpca.errors import BudgetError, size_text
from bigpca.matrix import Matrix
from bigpca.planning.demand import MANY_PASSES, MB, Demand
from bigpca.planning.route import Route, kept_on_workers, make_route
from bigpca.planning.sparse_route import sparse_routes
from bigpca.stores import Kept, Scratch, Store

Choice = TypeVar("Choice")
Outcome = TypeVar("Outcome")

_SHRINKS = (1, 2, 4, 16, 64)
# Seconds to keep a byte. The system has more than a little memory at hand only at the price of fetching it.
_KEEPING, _KEEPING_MUCH, _MUCH = 0.3e-9, 1e-9, 512 * MB


def find_route(matrix: Matrix, demand: Demand, resources: Resources) -> Route:
    """The fastest route that fits the budget, or an error that says what budget would do."""
    least = math.inf
    for route in _routes(matrix, demand, resources):
        if route.usage.bound <= resources.memory:
            return route
        least = min(least, route.usage.bound)
    n, p = matrix.shape
    chunk = 0 if matrix.store.sparsity else matrix.store.size_of(matrix.store.grid.largest)
    remedies = ["ask for fewer components", "take a subset"]
    remedies += [f"store the data in chunks smaller than {size_text(chunk)}"] if 8 * chunk > least else []
    remedies += ["give each worker fewer threads"] if resources.workers and resources.threads > 1 else []
    more = f'Set memory="{size_text(least)}" or more'
    if resources.worker_bound:
        more = (
            f"That is all the workers have left: raise their memory limit by {size_text(2 * least - resources.memory)}"
        )
    raise BudgetError(
        f"This job on {n:,} observations by {p:,} features needs {size_text(least)} of memory, and the budget is "
        f"{size_text(resources.memory)}. {more}, or {', or '.join(remedies)}.",
        int(least),
    )


def affordable(choices: Iterable[Choice], make: Callable[[Choice], Outcome]) -> Iterator[Outcome]:
    """What ``make`` gives for each choice that fits the budget. If none does, the mildest refusal is raised."""
    refusals, found = [], False
    for choice in choices:
        try:
            outcome = make(choice)
        except BudgetError as error:
            refusals.append(error)
        else:
            found = True
            yield outcome
    if not found:
        raise min(refusals, key=lambda error: error.needed)


def best_route(matrix: Matrix, demands: Iterable[Demand], resources: Resources) -> Route:
    """For a job that can be done in several ways: the route that best suits how the matrix is stored."""
    routes = affordable(demands, lambda demand: find_route(matrix, demand, resources))
    return min(routes, key=lambda route: (route.copy is Scratch, route.copy is not None, -route.sweep.threads))


def _routes(matrix: Matrix, demand: Demand, resources: Resources) -> Iterator[Route]:
    """Every route, best first. A copy on disk is the last resort, because it takes as much room as the data."""
    store = matrix.store
    most = 1 if resources.shared and _work(store) < SMALL else resources.threads
    # A cluster's workers use all their threads, whatever the plan says.
    counts = sorted({max(1, int(most * 0.75**i)) for i in range(30)}, reverse=True) if resources.shared else [most]
    if store.sparsity:
        for using in (resources._replace(threads=threads) for threads in counts):
            for shrink in _SHRINKS[:3] if demand.passes >= MANY_PASSES else ():  # Smaller slabs cost less than reads.
                yield from (route for route in sparse_routes(matrix, demand, using, shrink) if route.copy)
            for shrink in _SHRINKS:
                yield from sparse_routes(matrix, demand, using, shrink)
        return
    for on_disk in (False, True):
        for threads in counts:
            using = resources._replace(threads=threads)
            for copy in [Scratch] if on_disk else _in_memory(matrix, demand, using):
                for shrink in _SHRINKS:
                    route = make_route(matrix, demand, using, copy, shrink)
                    yield from kept_on_workers(route, matrix, demand, resources)
                    yield route


def _in_memory(matrix: Matrix, demand: Demand, resources: Resources) -> list[type[Kept] | None]:
    """Whether to try copying the matrix into memory before reading it as it is, after, or not at all."""
    store = matrix.store
    if not resources.shared or (store.resident and not store.dask_arrays) or store.nbytes > demand.most_kept:
        return [None]
    across = (matrix.features if demand.by_rows else matrix.observations).axes
    # Chunks that run across the tiles join into a few huge boxes, which leave threads idle.
    crosswise = store.grid.joined(across).n_boxes < min(resources.threads, store.grid.n_boxes)
    # A run that resumes would have to make the whole copy again.
    resumes = resources.rounds > 1 and demand.passes < MANY_PASSES
    return [Kept, None] if crosswise or (_worth_keeping(store, demand) and not resumes) else [None, Kept]


def _worth_keeping(store: Store, demand: Demand) -> bool:
    """Small data is kept even for one pass, in case a more accurate method has to follow."""
    if not store.keepable or store.resident:
        return False
    if store.nbytes < 64 * MB and not demand.serves:
        return True
    return (demand.passes - 1) * store.pace > (_KEEPING if store.nbytes < _MUCH else _KEEPING_MUCH)


def _work(store: Store) -> int:
    """In dense elements. A sparse entry takes about as long as eight, and a derived one more."""
    return 8 * store.sparsity.entries if store.sparsity else math.prod(store.shape) * (8 if store.continuous else 1)
