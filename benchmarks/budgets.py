"""The resident memory that a fit adds to a fresh process, beside its plan and its budget."""

from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import bigpca
from benchmarks.data import Spec
from benchmarks.forms import stored
from benchmarks.harness import Settings, afresh, heading, measured, row
from benchmarks.solvers import SPECS
from bigpca.steps import recipe

_TALL, _CELLS = Spec("dense", 160_000, 500), Spec("counts", 35_000, 14_000)
_AWKWARD = ["Zarr 2, Blosc", "Zarr, 100 kB chunks", "Zarr, one chunk", "Zarr, chunks of columns"]
_AWKWARD += ["Zarr 2, column-major", "Zarr, sharded", ".npy", "HDF5, gzip", "netCDF"]
_CASES: list[tuple[str, Spec, str, dict[str, Any]]] = [
    *((spec.kind, spec, spec.form, {}) for spec in SPECS),
    *((form, _TALL, form, {}) for form in _AWKWARD),
    ("`tsqr`", _TALL, "Zarr", {"solver": "tsqr"}),
    ("`impute`", Spec("gaps", 50_000, 400), "Zarr", {"missing": "impute"}),
    *((f"{form}, recipe", _CELLS, form, recipe("single-cell")) for form in (".h5ad, gzip", ".h5ad, CSC")),
]


def _fit(path: Path, little: Path, options: dict[str, Any]) -> tuple[float, float] | None:
    try:
        added = measured(partial(bigpca.pca, path, 20, **options), partial(bigpca.pca, little, 20, **options))
        return bigpca.plan(path, 20, **options).peak / 1e6, added.megabytes
    except bigpca.BigPCAError:
        return None


def run(settings: Settings) -> None:
    heading("Data", "Budget", "Planned MB", "Measured MB", "Planned over measured")
    for (name, spec, form, options), memory in product(_CASES, ("4GB", "200MB")):
        if settings.wants(f"{name} {spec} {memory}"):
            little = spec._replace(rows=400, columns=min(spec.columns, 9000 if options.get("steps") else 200))
            paths = (stored(own._replace(seed=settings.seed), form, settings.folder) for own in (spec, little))
            found = afresh(_fit, *paths, options | {"memory": memory})
            cells = [*(f"{size:.0f}" for size in found), found[0] / found[1]] if found else ["refused", None, None]
            row(f"{name}, {spec}", memory, *cells)
