"""Make the labelled result of a solution."""

import json
from typing import Any

import numpy as np
import xarray as xr

from bigpca.errors import counted, listing, warn
from bigpca.matrix import Labels, Matrix
from bigpca.matrix.weights import efficiency, observation_weights
from bigpca.options import Options
from bigpca.passes import Features, Prepared, Solution
from bigpca.result import FORMAT, FORMAT_VERSION, Labeller
from bigpca.result.steps import with_steps
from bigpca.steps.chain import Applied
from bigpca.steps.clipping import offset


def assemble(solution: Solution, given: Matrix, prepared: Prepared, labeller: Labeller, options: Options) -> xr.Dataset:
    """``given`` is the matrix before the steps."""
    if options.clip is not None:
        solution = solution._replace(features=_before_clipping(solution.features, prepared.applied[-1]))
    _check_accuracy(solution, options)
    result = labelled_solution(solution, prepared.matrix.labels, labeller, options, prepared.matrix.shape[0])
    result = result.assign_attrs(observation_axis=given.observations.axes[0])
    result = with_steps(result, prepared.applied, given.labels) if prepared.applied else result
    if solution.summary is not None:
        result.encoding["summary"] = solution.summary
    result.encoding["inputs"] = tuple(map(str, given.paths))  # So that saving the result will not replace it.
    return result


def _before_clipping(features: Features, clip: Applied) -> Features:
    """The centre, scale and variance of the clipped values, in the units that they came in."""
    fitted = {name: array[clip.kept] for name, array in clip.features.items()}
    scale = fitted["scale"]
    return features._replace(
        center=offset(fitted) + features.center * scale,
        scale=scale * features.scale,
        variance=features.variance * scale**2,
    )


def labelled_solution(solution: Solution, labels: Labels, labeller: Labeller, options: Options, n: Any) -> xr.Dataset:
    _tell_of_constants(solution, labels, options)
    features, squares, divisor = solution.features, solution.squares, n - options.ddof
    solution.components[features.masked] = np.nan
    variables = {
        "components": labeller.per_feature(solution.components),
        **({} if solution.scores is None else {"scores": labeller.scores(solution.scores)}),
        "explained_variance": ("component", squares / divisor),
        "explained_variance_ratio": ("component", squares / features.total),
        "singular_values": ("component", np.sqrt(squares)),
        "relative_error": ("component", solution.relative_error),
        "center": labeller.per_feature(features.center),
        "scale": labeller.per_feature(features.scale),
        "feature_variance": labeller.per_feature(features.variance),
        "total_variance": features.total / divisor,
        "component": np.arange(1, len(squares) + 1),
    }
    attrs = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "solver": solution.method.solver.name,
        "precision": solution.method.precision,
        "n_observations": n,
        "observation_dim": labeller.observation_dim,
        "options": json.dumps(options.recorded()),
    }
    if options.weights is not None:  # The weights themselves are kept only with the scores.
        attrs["effective_size"] = n * efficiency(observation_weights(labels.coords))
    dims = [*labeller.feature_dims, *([labeller.observation_dim] if options.scores else [])]
    return labeller.dataset(variables, dims, attrs)


def _tell_of_constants(solution: Solution, labels: Labels, options: Options) -> None:
    constant = np.flatnonzero(solution.features.variance == 0)
    if options.scale and len(constant):
        names = listing([labels.feature_name(position) for position in constant[:8]], len(constant))
        warn(f"{counted(len(constant), 'constant feature')} cannot be scaled, and got zero loadings: {names}.")


def _check_accuracy(solution: Solution, options: Options) -> None:
    if solution.method.solver.name != "tsqr" and (worst := solution.relative_error.max()) > options.tol:
        warn(
            f"solver={options.solver!r} gives the smallest variances with a relative error of up to {worst:.0e}, "
            f'which is over tol={options.tol:g}. Use solver="auto".'
        )
