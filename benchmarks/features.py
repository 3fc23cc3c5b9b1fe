"""Every feature through every interface that has it, beside a peer or a floor.

The command line is timed as a whole process that writes its result, so it is set against the peer plus its imports.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import dask
import numpy as np
from distributed import Client

import bigpca
from benchmarks.data import Spec
from benchmarks.fits import COUNT, DATA, FITS, Fit
from benchmarks.forms import FORMS, stored, values_of
from benchmarks.harness import Settings, best, cluster, heading, python, row
from benchmarks.uses import Use, uses

_IMPORTS = {
    "scanpy": "scanpy",
    "statsmodels": "zarr, statsmodels.multivariate.pca",
    "pandas": "xarray, zarr, dask.array",
}


@cache
def _importing(peer: str) -> float:
    return best(partial(python, "-c", f"import {_IMPORTS.get(peer, 'pandas, sklearn.decomposition')}"), 2)


def _spec(data: str, size: str, seed: int) -> Spec:
    """Each side is up to a fifth longer or shorter, by the seed."""
    kind, *shapes = DATA[data]
    stretch = np.random.default_rng([seed, *data.encode()]).uniform(0.8, 1.2, 2)
    return Spec(kind, *(stretch * shapes[size == "large"]).astype(int).tolist(), seed)


def _as_use(fit: Fit, spec: Spec, settings: Settings) -> Use:
    if fit.form == "memory":
        data, command = values_of(spec), None
        load: Callable[[], Any] = data.copy if fit.peer_name == "scanpy" else lambda: data
    else:
        load = partial(FORMS[fit.form].load, data := stored(spec, fit.form, settings.folder))
        data = data / "*.nc" if data.suffix == ".d" else data
        out = ["-k", COUNT, "-o", settings.folder / "out.zarr", "--overwrite"]
        command = lambda: ["fit", data, *out, *fit.flags.split()]  # noqa: E731
    estimator = None if fit.estimator is None else partial(bigpca.PCA(COUNT, **fit.estimator).fit_transform, data)
    function = partial(bigpca.pca, data, COUNT, **fit.options)
    return Use(fit.name, function, fit.peer_name, lambda: fit.peer(load()), fit.form != "memory", command, estimator)


def _rows(size: str, settings: Settings) -> Iterator[tuple[Spec, Use]]:
    for fit in FITS:
        if settings.wants(f"{size} fit {fit.name}"):
            yield (spec := _spec(fit.data, size, settings.seed)), _as_use(fit, spec, settings)
    path = stored(spec := _spec("tall", size, settings.seed), "Zarr", settings.folder)
    yield from ((spec, use) for use in uses(path, settings.folder) if settings.wants(f"{size} use {use.name}"))


def _cell(call: Callable[[], object] | None, repeats: int, peer: float) -> str | None:
    return call and f"{(seconds := best(call, repeats)):.3g} s, {peer / seconds:.2g}x"


def _other_interfaces(use: Use, client: Client, repeats: int, peer: float) -> list[str | None]:
    def command() -> None:
        python("-m", "bigpca", *use.command())

    cells = [_cell(use.estimator, repeats, peer), _cell(use.command and command, 1, peer + _importing(use.peer_name))]
    with dask.config.set(scheduler=client):
        return [*cells, _cell(use.function if use.reads else None, repeats, peer)]


def run(settings: Settings) -> None:
    heading("Feature", "Shape", "Peer", "Seconds", "Function", "Estimator", "Command", "Two workers")
    with cluster(0 if settings.quick else 2) as workers, Client(workers, set_as_default=False) as client:
        for spec, use in (entry for size in ("small", "large") for entry in _rows(size, settings)):
            function = _cell(use.function, settings.repeats, peer := best(use.peer, settings.repeats))
            others = [None] * 3 if settings.quick else _other_interfaces(use, client, settings.repeats, peer)
            row(use.name, spec, use.peer_name, peer, function, *others)
