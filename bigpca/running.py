"""A PCA of all the batches so far, from their merged summaries."""

from dataclasses import replace
from typing import Any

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
from bigpca.planning import find_route
from bigpca.planning.demand import of_covariance
from bigpca.result import Labeller
from bigpca.solvers import GRAM_32, GRAM_64, TSQR_64
from bigpca.stores import InMemory
from bigpca.summaries import CrossProduct, Scatter, Triangle


def absorbed(so_far: Scatter | None, batch: Any, options: Options) -> tuple[Scatter, Labels]:
    """With the batch's labels. A triangle keeps every digit, and a cross product is some four times as quick."""
    kind = type(so_far.factor) if so_far else CrossProduct if options.solver == "gram" else Triangle
    with Session(options) as session, Reader(matrix := open_matrix(session, batch), session.engine) as reader:
        if so_far and matrix.shape[1] != len(so_far.moments.m2):
            raise BigPCAError(f"The batch has {matrix.shape[1]:,} features, unlike the earlier ones. Give the same.")
        demand = of_covariance(matrix, "float64")
        demand = demand._replace(form="dense", tile_copies=1) if kind is Triangle else demand
        reader.follow(find_route(matrix, demand, session.engine.resources))
        found = Scatter(*summarise(reader, kind))
    check_gaps(found.moments, matrix.labels, masked=found.moments.m2 < 0)
    return so_far.merge(found) if so_far else found, matrix.labels


def result_of(summary: Scatter, options: Options, dtype: Any, rounded: bool) -> xr.Dataset:
    """``rounded`` says that some of the summary's products were in float32."""
    moments, factor = summary
    n, p = moments.n, len(moments.m2)
    if n <= options.ddof or (options.count or 0) > min(n, p):
        raise BigPCAError(
            f"n_components={options.n_components} is too many for the {n:,} samples of {p:,} features so far. "
            "Call partial_fit with more."
        )
    method = TSQR_64 if isinstance(factor, Triangle) else GRAM_32 if rounded else GRAM_64
    labels = Labels("observation", {"feature": p}, xr.Dataset())
    matrix = Matrix(InMemory(np.broadcast_to(np.zeros((), dtype), (n, p))), Side((0,), (n,)), Side((1,), (p,)), labels)
    found = decompose(moments, type(factor)(factor.matrix.copy("F")), method.solver, matrix, options)
    solution = solution_of_spectrum(found, method)
    if rounded and solution.relative_error.max() > options.tol:
        raise BigPCAError(
            f"The summary that fit left is too coarse to give n_components={options.n_components} within tol now. "
            "Give partial_fit every batch, the first too."
        )
    result = labelled_solution(solution, labels, Labeller(labels), replace(options, scores=False), n)
    return result.assign_attrs(observation_axis=0)
