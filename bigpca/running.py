"""A PCA of all the batches so far, from their merged summaries."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bigpca.assembly import labelled_solution
from bigpca.errors import BigPCAError
from bigpca.matrix import Labels, Matrix, Side
from bigpca.options import Options
from bigpca.passes import Reader, Session, check_gaps, open_matrix
from bigpca.passes.attempt import solution_of_spectrum
from bigpca.passes.decomposition import decompose
from bigpca.passes.moments import summarise
from bigpca.passes.opening import annotated_matrix, open_data
from bigpca.planning import find_route
from bigpca.planning.demand import of_covariance
from bigpca.projection.matching import match
from bigpca.projection.meeting import compare_units
from bigpca.result import Labeller
from bigpca.result.labelling import UNITS
from bigpca.solvers import GRAM_32, GRAM_64, TSQR_64
from bigpca.stores import InMemory
from bigpca.summaries import CrossProduct, Scatter, Triangle


class Running(NamedTuple):
    """``features`` has their labels, and ``rounded`` says that some of the summary's products were in float32."""

    summary: Scatter
    features: xr.DataArray
    observation_dim: str
    units: list[str]
    rounded: bool = False

    @classmethod
    def after(cls, result: xr.Dataset) -> "Running | None":
        """Takes the summary that a fit has kept, if any, out of its result."""
        summary, rounded = result.encoding.pop("summary", None), result.attrs["precision"] == "float32"
        units = json.loads(result.attrs.get(UNITS, "[]"))
        return summary and cls(summary, result.center, result.attrs["observation_dim"], units, rounded)


def absorbed(so_far: Running | None, batch: Any, options: Options) -> Running:
    """A triangle keeps every digit, and a cross product is some four times as quick."""
    kind = type(so_far.summary.factor) if so_far else CrossProduct if options.solver == "gram" else Triangle
    with Session(options) as session, Reader(matrix := _opened(session, batch, so_far), session.engine) as reader:
        demand = of_covariance(matrix, "float64")
        demand = demand._replace(form="dense", tile_copies=1) if kind is Triangle else demand
        reader.follow(find_route(matrix, demand, session.engine.resources))
        found = Scatter(*summarise(reader, kind))
    check_gaps(found.moments, matrix.labels, masked=found.moments.m2 < 0)
    if so_far:
        return so_far._replace(summary=so_far.summary.merge(found))
    labeller = Labeller(matrix.labels)
    features = labeller.dataset({"center": labeller.per_feature(found.moments.mean)}, labeller.feature_dims, {})
    return Running(found, features.center, labeller.observation_dim, session.units)


def _opened(session: Session, batch: Any, so_far: Running | None) -> Matrix:
    if so_far is None:
        return open_matrix(session, batch)
    source, every = open_data(session, batch), np.arange(so_far.features.size)
    compare_units(so_far.units, session.units)
    try:
        axis, places = match(so_far.features, 0, source, source.fixed_axis, every >= 0, "raise")
    except BigPCAError as error:
        cause = str(error).partition(". ")[0]
        raise BigPCAError(f"The batch has other features than the first. {cause}. Give the same.") from error
    if not np.array_equal(places[places >= 0], every):
        raise BigPCAError("The batch has the first one's features in another order. Give the same.")
    return annotated_matrix(session, source, axis, None, places >= 0)


def result_of(running: Running, options: Options, dtype: Any) -> xr.Dataset:
    (moments, factor), features, observation_dim, units, rounded = running
    n, p = moments.n, len(moments.m2)
    if n <= options.ddof or (options.count or 0) > min(n, p):
        raise BigPCAError(
            f"n_components={options.n_components} is too many for the {n:,} samples of {p:,} features so far. "
            "Call partial_fit with more."
        )
    method = TSQR_64 if isinstance(factor, Triangle) else GRAM_32 if rounded else GRAM_64
    labels = Labels(
        observation_dim, {str(dim): size for dim, size in features.sizes.items()}, features.coords.to_dataset()
    )
    matrix = Matrix(InMemory(np.broadcast_to(np.zeros((), dtype), (n, p))), Side((0,), (n,)), Side((1,), (p,)), labels)
    found = decompose(moments, type(factor)(factor.matrix.copy("F")), method.solver, matrix, options)
    solution = solution_of_spectrum(found, method)
    if rounded and solution.relative_error.max() > options.tol:
        raise BigPCAError(
            f"The summary that fit left is too coarse to give n_components={options.n_components} within tol now. "
            "Give partial_fit every batch, the first too."
        )
    result = labelled_solution(solution, labels, Labeller(labels), replace(options, scores=False), n)
    return result.assign_attrs({UNITS: json.dumps(units)} if units else {}, observation_axis=0)
