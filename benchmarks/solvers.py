"""``auto`` beside each forced solver, over shapes, densities, counts and budgets."""

from functools import partial
from itertools import product

import bigpca
from benchmarks.data import Spec
from benchmarks.forms import stored
from benchmarks.harness import Settings, best, heading, row

SPECS = [
    Spec("dense", 400_000, 150),
    Spec("dense", 70_000, 900),
    Spec("dense", 20_000, 2_500),
    Spec("dense", 4_000, 4_500),
    Spec("dense", 700, 70_000),
    Spec("rare counts", 60_000, 4_000),
    Spec("counts", 120_000, 700),
    Spec("counts", 30_000, 3_000),
    Spec("counts", 1_500, 25_000),
    Spec("full counts", 20_000, 1_500),
]
COUNTS, BUDGETS = (3, 30, 100), (None, "300MB")


def run(settings: Settings) -> None:
    """TSQR is left out: it does twice the arithmetic of Gram, and so is never the fastest."""
    heading("Data", "Components", "Budget", "Chosen", "`auto`", "`gram`", "`krylov`", "Over the best")
    for spec, count, memory in product(SPECS, COUNTS, BUDGETS):
        if not settings.wants(f"{spec.kind} {spec} k={count} {memory}"):
            continue
        path = stored(spec._replace(seed=settings.seed), spec.form, settings.folder)
        fit, seconds = partial(bigpca.pca, path, count, memory=memory), {}
        chosen = fit().solver  # Untimed, or the first solver would pay for fresh memory alone.
        for solver in ("auto", "gram", "krylov"):
            try:
                seconds[solver] = best(partial(fit, solver=solver), settings.repeats)
            except bigpca.BigPCAError:
                seconds[solver] = None
        forced = [time for time in list(seconds.values())[1:] if time]
        ratio = f"{seconds['auto'] / min(forced):.2f}"
        row(f"{spec.kind}, {spec}", count, memory, chosen, *seconds.values(), ratio)
