"""The memory that each kind of job needs, besides that for reading."""

import math
import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from bigpca.engine import Resources
from bigpca.matrix import Form, Matrix, label_bytes
from bigpca.matrix.annotations import CATEGORIES
from bigpca.matrix.view import is_packed_text
from bigpca.solvers import Iteration, Method

MB = 2**20
MANY_PASSES = 4  # From so many, a copy is worth some trouble.
Scores = Literal["memory", "store", "lazy", "none"]

_MOMENTS = 6 * 8  # Bytes for each feature: one task's moments.
_STATISTICS = 13 * 8  # Those, and the weights, variances and so on that are worked out from them.
_MAPS = 4 * 8  # For each cell of the result's grid: centre, scale, variance.
_WRITING = 12 * MB  # A few chunks of scores on their way to the store.
_STRING = 24  # Bytes for a label that is being encoded, besides its letters.
_LABELS_WRITING = 1.5  # Encoded copies, as a multiple of the labels.


class Demand(NamedTuple):
    """Sizes are in bytes."""

    by_rows: bool  # Tiles hold whole observations; otherwise whole features.
    precision: str
    passes: int = 1
    summary: int = 0  # One task's partial result in the first pass.
    accumulating: int = 0  # What each task holds besides, as it makes that.
    per_entry: int = 0  # For each observation or feature in a tile.
    throughout: int = 0
    outputs: int = 0  # While the last pass runs.
    serial: int = 0  # Between and after the passes.
    iterating: int = 0  # Held by the caller while the first passes run.
    tile_copies: int = 0  # Of a dense tile, in float64.
    form: Form = "sparse"  # That of a sparse matrix's tiles.
    most_kept: int = sys.maxsize  # For a copy in memory.
    serves: bool = False  # The matrix is read by others, which are derived from it.


def score_dtype(data: np.dtype[Any]) -> np.dtype[np.floating]:
    return np.dtype(np.float32 if data.kind == "f" and data.itemsize <= 4 else np.float64)


def of_pca(
    matrix: Matrix,
    resources: Resources,
    method: Method,
    by_rows: bool,
    count: int,
    searched: int,
    scores: Scores,
    saved: bool,
) -> Demand:
    """``searched`` is the most components that the solver may turn out to need, where ``count`` is not yet known."""
    (n, p), size, single = matrix.shape, matrix.shape[by_rows], method.precision == "float32"
    exact = np.can_cast(matrix.store.dtype, method.precision)  # Or tiles are rounded only once they are centred.
    cells, gathered = _cells(matrix), _copies_gathered(resources)
    components = 8 * count * (p + (cells if cells > p else 0))
    if by_rows:  # The solver's vectors, the components, and those divided by the scale.
        outputs = (4 if matrix.sparsity else 3) * components + _score_bytes(matrix, resources, count, scores)
    else:  # Making the components orthonormal takes a few square matrices.
        outputs = gathered * components + 4 * 8 * n * count + 6 * 8 * count**2
    saving = _saving_bytes(matrix) + min(2 * components, 4 * _WRITING) if saved else 0
    return Demand(
        by_rows=by_rows,
        precision=method.precision if exact or matrix.sparsity else "float64",
        passes=2 if not by_rows or single or scores in ("memory", "store") else 1,
        summary=8 * size**2,
        accumulating=4 * size**2 if single else _full_columns_bytes(matrix) if by_rows else 0,
        per_entry=(3 * 8 * (count + 8) if matrix.sparsity else 2 * 8 * count)
        + (0 if by_rows else _STATISTICS + _MOMENTS),
        throughout=_STATISTICS * p + _MAPS * cells + (0 if by_rows else _MOMENTS * p * (gathered - 1)),
        outputs=outputs,
        serial=max(method.solver.workspace(size, searched), outputs + saving),
        tile_copies=method.solver.tile_copies or int(not (exact or matrix.sparsity)),
        form="dense" if method.solver.tile_copies else "sparse" if by_rows else "mixed",
    )


def iterating(demand: Demand, matrix: Matrix, iteration: Iteration) -> Demand:
    """The demand of a PCA, with an iteration in place of the factor."""
    size = matrix.shape[demand.by_rows]
    block, capacity = 8 * size * min(size, iteration.widest), min(size, iteration.capacity)
    return demand._replace(
        passes=2 + iteration.passes,
        summary=block,
        tile_copies=demand.tile_copies or int(demand.precision == "float32"),  # The last pass multiplies in float64.
        accumulating=block + _STATISTICS * size,
        per_entry=demand.per_entry + 2 * 8 * iteration.widest,
        iterating=8 * capacity * (size + 6 * capacity) + 5 * block,
    )


def of_reading(passes: int, most_kept: int) -> Demand:
    """For a matrix whose rows others are derived from."""
    return Demand(True, "float64", passes, most_kept=most_kept, serves=True)


def of_writing(matrix: Matrix, precision: str, band: int) -> Demand:
    """Each task holds a band of chunks as pieces, joined, and encoded."""
    return Demand(
        True,
        precision,
        3 if matrix.sparsity else 1,
        summary=band // 2,
        accumulating=2 * band,
        serial=_saving_bytes(matrix),
    )


def of_step(summary: int, per_observation: int) -> Demand:
    """A pass that fits a step, with a summary of so many bytes, and so many more for all the observations."""
    return Demand(
        True, "float64", summary=summary, accumulating=3 * summary, throughout=3 * per_observation, most_kept=0
    )


def of_projection(matrix: Matrix, resources: Resources, precision: str, count: int, scores: Scores) -> Demand:
    return Demand(
        by_rows=True,
        precision=precision,
        per_entry=2 * 8 * (count + 8),
        throughout=matrix.shape[1] * (3 * 8 * count + _STATISTICS),  # The components, reordered and then scaled.
        outputs=_score_bytes(matrix, resources, count, scores),
        serial=_saving_bytes(matrix) if scores == "store" else 0,
    )


def of_distances(matrix: Matrix, resources: Resources, count: int, piece: int) -> Demand:
    """Two numbers for each observation, and their flags and limits. ``piece`` elements are made dense at once."""
    (n, p), demand = matrix.shape, of_projection(matrix, resources, "float64", 2 * count, "none")
    table = 16 * n * (_copies_gathered(resources) + 1)
    return demand._replace(accumulating=6 * 8 * max(p, piece), throughout=demand.throughout + table)


def of_covariance(matrix: Matrix, precision: str) -> Demand:
    p = matrix.shape[1]
    return Demand(
        by_rows=True,
        precision=precision,
        summary=8 * p**2,
        accumulating=4 * p**2 if precision == "float32" else _full_columns_bytes(matrix),
        throughout=_STATISTICS * p,
        serial=8 * (p**2 + (_cells(matrix) ** 2 if _cells(matrix) > p else 0)),
    )


def of_unknown_entries(matrix: Matrix, count: int, scoring: Demand) -> Demand:
    """Rounds of imputation before the scores, with the states that are mixed and a Krylov basis."""
    block = 8 * matrix.shape[1] * (count + 8)
    return scoring._replace(
        passes=50, summary=2 * block, accumulating=2 * block, iterating=60 * block, per_entry=4 * scoring.per_entry
    )


def of_census(matrix: Matrix, precision: str, of_rows: bool) -> list[Demand]:
    """Gaps can be counted along either side."""
    n, p = matrix.shape
    summary = 5 * 8 * p + 4 * n * of_rows
    demand = Demand(
        True, precision, summary=summary, accumulating=_STATISTICS * p, throughout=_STATISTICS * p, most_kept=0
    )
    return [demand, demand._replace(by_rows=False, accumulating=0, per_entry=2 * _STATISTICS)][
        :: 1 if matrix.tall else -1
    ]


def of_moments(matrix: Matrix) -> list[Demand]:
    """Moments can be taken along either side."""
    p = matrix.shape[1]
    results = _STATISTICS * p + _MAPS * _cells(matrix)
    return [
        Demand(True, "float64", summary=_MOMENTS * p, accumulating=_STATISTICS * p, throughout=results),
        Demand(False, "float64", per_entry=_STATISTICS + _MOMENTS, throughout=results, form="mixed"),
    ]


def _full_columns_bytes(matrix: Matrix) -> int:
    """A sparse cross product sums its fullest columns apart, in three arrays."""
    if (sparsity := matrix.sparsity) is None:
        return 0
    n, p = matrix.shape
    return p * (3 * 8 * min(p, sparsity.full_columns(n)) + _STATISTICS)


def _cells(matrix: Matrix) -> int:
    return math.prod(matrix.labels.feature_sizes.values())


def _saving_bytes(matrix: Matrix) -> int:
    coords = matrix.labels.coords
    streamed = [dim for dim in coords.dims if is_packed_text(coords, dim)]
    numbers = {name: v.nbytes for name, v in coords.variables.items() if v.dtype.kind in "iuf"}
    encoded = int(_LABELS_WRITING * label_bytes(coords.drop_vars([*streamed, *numbers])))
    # A categorical shares its few strings, until it is spelled out for writing.
    categorical = (
        (v.size, np.atleast_1d(v.attrs[CATEGORIES])) for v in coords.variables.values() if CATEGORIES in v.attrs
    )
    spelled = [size * (_STRING + texts.itemsize // 4) for size, texts in categorical if texts.dtype.kind == "U"]
    return encoded + max([0, *numbers.values(), *spelled]) + _WRITING * bool(streamed)


def _score_bytes(matrix: Matrix, resources: Resources, count: int, scores: Scores) -> int:
    size = matrix.shape[0] * count * score_dtype(matrix.input_dtype).itemsize
    if scores == "store":
        return min(4 * size, _WRITING * resources.threads)
    return size * _copies_gathered(resources) if scores == "memory" else 0


def _copies_gathered(resources: Resources) -> int:
    """On a cluster, results are merged in pieces, sent, and put together."""
    return 1 if resources.shared else 3
