"""The arguments of a call, checked once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
from dask.utils import parse_bytes

from bigpca.errors import BigPCAError, listing
from bigpca.paths import PathLike, StorageOptions, as_path

MISSING = ("raise", "drop", "drop_features", "mean", "impute")
BINOMIAL = "binomial"
_READING = (
    *("observation_dim", "transpose", "array", "header", "row_names", "observations", "features", "metadata"),
    *("allow_holes", "memory", "progress", "storage_options"),
)


@dataclass(frozen=True)
class Options:
    """The arguments of :func:`bigpca.pca`, which documents them."""

    n_components: int | float | None = None
    center: bool = True
    scale: bool | str = False
    ddof: float = 1
    steps: Any = ()
    clip: float | None = None
    observation_dim: Any = None
    transpose: bool = False
    array: Any = None
    header: bool | None = None
    row_names: bool | None = None
    observations: Any = None
    features: Any = None
    metadata: Any = None
    weights: Any = None
    feature_weights: Any = None
    missing: str = "raise"
    unstored: str = "zero"
    allow_holes: bool = False
    solver: str = "auto"
    tol: float = 1e-6
    seed: int = 0
    memory: str | int | None = None
    scores: bool = True
    out: PathLike | None = None
    overwrite: bool = False
    checkpoint: PathLike | None = None
    progress: bool | None = None
    storage_options: StorageOptions = field(default=None, repr=False)
    at_most: int | None = None  # Bounds "all components", for the command line's default.
    fitted_array: Any = None  # Unless told, `project` reads the same matrix of an AnnData as the fit did.
    fitted_dims: Any = ()  # Unless told, `project` takes the same dimensions as observations, if the data has them.
    fitted_features: Any = None  # A DataArray over them, by which `project` tells new data's observations.
    lazy: bool = False  # Projected scores are left lazy, for the estimator's Dask input.
    keeps_summary: bool = False  # A small factor is kept with the solution, for `partial_fit` to go on from.
    samples_are_fewer: bool = False  # Unless told, a table's shorter side is its observations; for `--recipe bulk`.

    def __post_init__(self) -> None:
        k = self.n_components
        if not (k is None or (is_number(k) and (k >= 1 if isinstance(k, Integral) else 0 < k < 1))):
            self._refuse(
                "n_components", "a whole number from 1, a share of the variance between 0 and 1, or None for all"
            )
        for name in ("center", "transpose", "scores", "overwrite", "allow_holes"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                self._refuse(name, "True or False")
        if not (isinstance(self.scale, bool | np.bool_) or (isinstance(self.scale, str) and self.scale == BINOMIAL)):
            self._refuse("scale", f"True, False, or {BINOMIAL!r} for genotypes")
        if self.scale == BINOMIAL and self.clip is not None:
            self._refuse("clip", f"None with scale={BINOMIAL!r}")
        if not isinstance(self.missing, str) or self.missing not in MISSING:
            self._refuse("missing", f"one of {listing(MISSING)}")
        if self.unstored not in ("zero", "missing") or (self.unstored == "missing" and self.missing != "impute"):
            self._refuse("unstored", '"zero", or "missing" together with missing="impute"')
        for name in ("header", "row_names"):
            if not isinstance(getattr(self, name), bool | None):
                self._refuse(name, "True, False, or None to work it out from the file")
        if not (is_number(self.ddof) and self.ddof >= 0):
            self._refuse("ddof", "1 to divide by n - 1, or 0 to divide by n")
        if not (is_number(self.tol) and 0 < self.tol < 1):
            self._refuse("tol", "a relative error between 0 and 1, such as 1e-6")
        if not (self.clip is None or (is_number(self.clip) and self.clip > 0)):
            self._refuse("clip", "a bound above zero, such as 10, or None")
        if not (is_number(self.seed) and isinstance(self.seed, Integral) and self.seed >= 0):
            self._refuse("seed", "a whole number from 0")
        if not isinstance(self.storage_options, Mapping | None):
            raise BigPCAError("storage_options= is not valid. Give a dict of the file system's settings.")
        _ = self.budget

    @classmethod
    def of_reading(cls, reading: Mapping[str, Any], **others: Any) -> "Options":
        """For a function whose ``**reading`` says how to read its data."""
        if unknown := set(reading) - set(_READING):
            raise TypeError(f"{listing(unknown)} is not an argument. Data is read with {listing(_READING, most=20)}.")
        return cls(**{name: value for name, value in reading.items() if value is not None}, **others)

    @property
    def out_path(self) -> Path | None:
        return None if self.out is None else as_path(self.out, self.storage_options)

    @property
    def count(self) -> int | None:
        """The number of components, if that is how they were asked for."""
        return int(self.n_components) if isinstance(self.n_components, Integral) else None

    @property
    def share(self) -> float | None:
        """The share of the variance to reach, if that is how they were asked for."""
        return None if self.n_components is None or self.count else float(self.n_components)

    @property
    def budget(self) -> int | None:
        """``memory`` in bytes."""
        if self.memory is None:
            return None
        try:
            size = parse_bytes(self.memory if isinstance(self.memory, str) else float(self.memory))
        except (ValueError, TypeError, OverflowError):
            size = 0
        if size < 1000 or not any(character.isdigit() for character in str(self.memory)):
            self._refuse("memory", 'a size with its unit, such as "600MB" or "4GiB", or a number of bytes')
        return int(size)

    def reading(self) -> dict[str, Any]:
        """How to read the same data again, once a result says which way round it is and which parts were fitted."""
        known = ("observation_dim", "transpose", "features")
        return {name: getattr(self, name) for name in _READING if name not in known}

    def recorded(self) -> dict[str, Any]:
        """The options that shaped a result, as plain JSON. Weights are among its coordinates."""
        later = {name: getattr(self, name) for name in ("weights", "feature_weights", "missing", "unstored")}
        later = {name: value if isinstance(value, str | None) else True for name, value in later.items()}
        return {
            "n_components": self.count or self.share,
            "center": bool(self.center),
            "scale": BINOMIAL if self.scale == BINOMIAL else bool(self.scale),
            "ddof": int(self.ddof) if self.ddof == int(self.ddof) else float(self.ddof),
            "solver": self.solver,
            "tol": float(self.tol),
            "clip": None if self.clip is None else float(self.clip),
            "seed": int(self.seed),
            "array": self.array
            and (list(map(str, self.array)) if isinstance(self.array, list | tuple) else str(self.array)),
            **{name: value for name, value in later.items() if value not in (None, "raise", "zero")},
        }

    def _refuse(self, name: str, wanted: str) -> None:
        raise BigPCAError(f"{name}={getattr(self, name)!r} is not valid. Give {wanted}.")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))
