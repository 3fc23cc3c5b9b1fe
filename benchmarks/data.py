"""Simulated matrices. Their spectra fall slowly into noise, as those of real data do."""

from typing import Any, NamedTuple

import anndata
import numpy as np
import pandas as pd
import scipy.sparse


class Spec(NamedTuple):
    kind: str
    rows: int
    columns: int
    seed: int = 0

    def __str__(self) -> str:
        return f"{self.rows:,} x {self.columns:,}"

    @property
    def form(self) -> str:
        """The one that it is stored in, unless a suite is about forms."""
        return "AnnData Zarr" if "counts" in self.kind else "Zarr"

    def make(self) -> Any:
        return _KINDS[self.kind](np.random.default_rng(self.seed), self.rows, self.columns)


def _dense(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Sixty factors over unit noise, around positive means, as in log expression."""
    patterns = (rng.normal(size=(60, columns)) * np.arange(1, 61)[:, None] ** -0.75).astype(np.float32)
    values = rng.standard_normal((rows, columns), np.float32)
    values += rng.standard_normal((rows, 60), np.float32) @ patterns
    values += rng.uniform(3, 10, columns).astype(np.float32)
    return values


def _stiff(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    turn, _ = np.linalg.qr(rng.normal(size=(columns, columns)))
    return rng.normal(size=(rows, columns)) * np.geomspace(1, 1e-10, columns) @ turn


def _gaps(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Half of the rows lack a fifth of their values, all in half of the columns."""
    values = _dense(rng, rows, columns).astype(np.float64)
    part = values[::2, ::2]
    part[rng.random(part.shape, np.float32) < 0.4] = np.nan
    return values


def _scattered_gaps(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """A tenth of the values are missing, anywhere."""
    values = _dense(rng, rows, columns).astype(np.float64)
    values[rng.random(values.shape, np.float32) < 0.1] = np.nan
    return values


def _ratings(rng: np.random.Generator, rows: int, columns: int) -> Any:
    """One entry in five is known."""
    values = _dense(rng, rows, columns)
    return scipy.sparse.csr_array(values * (rng.random(values.shape, np.float32) < 0.2))


def _bulk(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    return rng.poisson(np.exp(0.2 * _dense(rng, rows, columns) + rng.normal(3, 1, columns))).astype(np.int32)


def _genotypes(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Five populations, and one call in a hundred missing."""
    calls = np.empty((rows, columns), np.int8)
    shares = np.clip(rng.uniform(0.1, 0.9, columns) + rng.normal(0, 0.05, (5, columns)), 0.02, 0.98)
    for number in range(rows):
        (first, second, lost), own = rng.random((3, columns), np.float32), shares[number % 5]
        calls[number] = np.where(lost < 0.01, -127, (first < own) * 1 + (second < own))
    return calls


def _counts(rng: np.random.Generator, rows: int, columns: int, level: float = -4.4) -> anndata.AnnData:
    """Forty cell types of unequal size, and twenty programs that vary within them. About 6% is stored."""
    markers = rng.normal(0.3, 1.4, (40, columns)) * (rng.random((40, columns)) < 0.1)
    levels = (rng.normal(level, 1.7, columns) + markers).astype(np.float32)
    programs = (rng.normal(0, 0.5, (20, columns)) * (rng.random((20, columns)) < 0.05)).astype(np.float32)
    kinds, blocks = np.minimum(rng.geometric(0.08, rows), 40) - 1, []
    for part in np.array_split(kinds, max(1, rows * columns // 10**7)):
        logs = levels[part] + rng.standard_normal((len(part), 20), np.float32) @ programs
        logs += 0.4 * rng.standard_normal((len(part), 1), np.float32)
        blocks.append(scipy.sparse.csr_matrix(rng.poisson(np.exp(logs)), dtype=np.float32))
    obs = {"kind": pd.Categorical(kinds), "dose": rng.random(rows)}
    return anndata.AnnData(
        scipy.sparse.vstack(blocks),
        pd.DataFrame(obs, [f"cell-{number}" for number in range(rows)]),
        pd.DataFrame({"marked": np.arange(columns) % 8 == 0}, [f"gene-{number}" for number in range(columns)]),
    )


_KINDS = {
    "dense": _dense,
    "float64": lambda *arguments: _dense(*arguments).astype(np.float64),
    "stiff": _stiff,
    "gaps": _gaps,
    "scattered gaps": _scattered_gaps,
    "ratings": _ratings,
    "bulk": _bulk,
    "genotypes": _genotypes,
    "counts": _counts,
    "rare counts": lambda *arguments: _counts(*arguments, level=-6.5),
    "full counts": lambda *arguments: _counts(*arguments, level=-2.0),
}
