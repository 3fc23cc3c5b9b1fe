"""The estimator, imputing, a large CSV and genotypes: each contender in a fresh process, to components and scores."""

import shutil
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from sklearn import decomposition

import bigpca
from benchmarks.data import Spec
from benchmarks.fits import COUNT, fill_by_em
from benchmarks.forms import FORMS, stored
from benchmarks.harness import Settings, afresh, best, heading, measured, row


class Match(NamedTuple):
    """The contenders get an array where the form is ``.npy``, and otherwise a path."""

    name: str
    spec: Spec
    form: str
    ours: Callable[[Any], object]
    peer_name: str
    peer: Callable[[Any], object]


def _fitted(data: Any, **options: Any) -> None:
    bigpca.pca(data, COUNT, **options).load()


def _transformed(estimator: type, data: Any) -> None:
    estimator(COUNT).fit_transform(data)


def _with_pandas(path: Path) -> None:
    _transformed(decomposition.PCA, FORMS["CSV"].load(path))


def _with_plink(path: Path) -> None:
    flags = ["--bfile", path.with_suffix(""), "--bad-freqs", "--allow-extra-chr", "--out", path.with_name("out")]
    command = ["plink2", *flags, "--memory", "4000", "--pca", str(COUNT), "meanimpute"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


_ESTIMATORS = partial(_transformed, bigpca.PCA), "scikit-learn", partial(_transformed, decomposition.PCA)
_ARRAYS = [("float64", 5_000, 200), ("float64", 50_000, 500), ("dense", 1_000_000, 50), ("dense", 8_000, 4_000)]
_imputed, _capped = partial(_fitted, missing="impute"), partial(_fitted, memory="600MB")
_as_genotypes = partial(_fitted, scale="binomial", missing="mean")
MATCHES = [
    *(Match("`PCA`", Spec(*array), ".npy", *_ESTIMATORS) for array in [*_ARRAYS, ("float64", 500, 40_000)]),
    Match("`impute`", Spec("scattered gaps", 100_000, 500), ".npy", _imputed, "statsmodels", fill_by_em),
    Match("CSV in 600 MB", Spec("dense", 600_000, 210), "CSV", _capped, "pandas and scikit-learn", _with_pandas),
    Match("PLINK", Spec("genotypes", 2_000, 200_000), "PLINK", _as_genotypes, "plink2", _with_plink),
]


def _contend(call: Callable[[Any], object], path: Path, little: Path, repeats: int) -> tuple[float, float]:
    large, small = (partial(call, np.load(place) if place.suffix == ".npy" else place) for place in (path, little))
    _, megabytes, seconds = measured(partial(best, large, repeats), small)
    return seconds, megabytes


def run(settings: Settings) -> None:
    heading("Job", "Seconds", "MB added", "Peer", "Seconds", "MB added", "Ratio")
    for name, spec, form, ours, peer_name, peer in MATCHES:
        if not settings.wants(f"{name} {spec}"):
            continue
        if peer is _with_plink and not shutil.which("plink2"):
            row(name, None, None, "plink2 is not installed", None, None, None)
            continue
        spec = spec._replace(seed=settings.seed)
        paths = [stored(own, form, settings.folder) for own in (spec, spec._replace(rows=300, columns=100))]
        (seconds, added), (theirs, more) = (afresh(_contend, call, *paths, settings.repeats) for call in (ours, peer))
        their_memory = None if peer is _with_plink else f"{more:,.0f}"  # That is a process of its own.
        row(f"{name}: {spec}", seconds, f"{added:,.0f}", peer_name, theirs, their_memory, theirs / seconds)
