"""What analyses ask of a result, and the refusal where it cannot say."""

import json
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.blocks.kernels import UNWEIGHTED
from bigpca.errors import BigPCAError, counted, listing
from bigpca.matrix import POSITIONS, Labels
from bigpca.matrix.annotations import free_name
from bigpca.matrix.fields import GRIDS
from bigpca.matrix.weights import VARIABLE, WEIGHT, observation_weights
from bigpca.options import is_number
from bigpca.result.grids import stacked
from bigpca.result.labelling import WEIGHTS, recorded_options, with_components

_EPSILON = float(np.finfo(np.float64).eps)


def checked(result: Any, *variables: str) -> xr.Dataset:
    """A result with these variables, besides those that every fit has, and with something along each dimension."""
    result = with_components(result, "components", "explained_variance", "feature_variance", *variables)
    result = stacked(result) if "scores" in variables else result
    scores = result.scores if "scores" in variables else result.components
    if not (result.center.ndim and result.components.size and scores.ndim > 1 and scores.size):
        raise BigPCAError(
            f"The result has the sizes {dict(result.sizes)}, so a selection has left nothing along some dimension, or "
            "removed it. Select with a list or a mask that keeps something."
        )
    return result


def option(result: xr.Dataset, name: str) -> Any:
    return recorded_options(result)[name]


def observation_dim(result: xr.Dataset) -> str:
    """Of a result that was checked for its scores."""
    (dim,) = set(result.scores.dims) - {"component"}
    return str(dim)


def n_observations(result: xr.Dataset) -> int:
    if "n_observations" not in result.attrs:
        raise BigPCAError("This needs the number of observations. Give n_observations= to from_covariance.")
    return int(result.attrs["n_observations"])


def weights(result: xr.Dataset) -> Array:
    """Of the observations, with a mean of one; none if the fit had none."""
    return observation_weights(result.coords) if option(result, "weights") and WEIGHT in result.coords else UNWEIGHTED


def effective_size(result: xr.Dataset) -> float:
    """The number of equal observations that are worth as much as the weighted ones."""
    return float(result.attrs.get("effective_size", n_observations(result)))


def has_unit_variances(result: xr.Dataset) -> bool:
    return option(result, "scale") is True and not option(result, "feature_weights")


def require_unrotated(result: xr.Dataset, caller: str) -> None:
    if WEIGHTS in result:
        raise BigPCAError(
            f"{caller} is for principal components, and these are rotated. Give the result before rotate."
        )


def require_centred(result: xr.Dataset, caller: str) -> None:
    if not option(result, "center"):
        raise BigPCAError(f"{caller} needs a centred PCA. Fit again without center=False.")


def require_leading(result: xr.Dataset, caller: str) -> None:
    if not np.array_equal(result.component, np.arange(result.sizes["component"]) + 1):
        raise BigPCAError(f"{caller} needs the components in order from the first. Give the whole result.")


def has_all_features(result: xr.Dataset) -> bool:
    return np.allclose((vectors(result) ** 2).sum(axis=0), 1)


def require_all_features(result: xr.Dataset, caller: str) -> None:
    if not has_all_features(result):
        raise BigPCAError(
            f"{caller} needs all the fitted features. Give the whole result, or fit again with features=."
        )


def require_all_observations(result: xr.Dataset, caller: str) -> None:
    if "scores" in result and stacked(result).scores.size != n_observations(result) * result.sizes["component"]:
        raise BigPCAError(f"{caller} needs all the fitted observations. Give the whole result.")


def require_choice(name: str, value: Any, choices: Iterable[str]) -> None:
    if value not in (choices := list(choices)):
        raise BigPCAError(f"{name}={value!r} is not valid. Give one of {listing(choices)}.")


def require_share(name: str, value: Any, example: float) -> None:
    if not (is_number(value) and 0 < value < 1):
        raise BigPCAError(f"{name}={value!r} is not valid. Give a number between 0 and 1, such as {example}.")


def require_count(name: str, value: Any) -> None:
    if not (is_number(value) and isinstance(value, Integral) and int(value) >= 1):
        raise BigPCAError(f"{name}={value!r} is not valid. Give a whole number from 1.")


def scaled_variance(result: xr.Dataset) -> xr.Variable:
    """Each feature's variance as the PCA saw it."""
    return result.feature_variance.variable / result.scale.variable**2


def vectors(result: xr.Dataset, name: str = "components") -> Array:
    """As columns, over the flattened features, with zeros for those that are masked."""
    values = result[name].transpose(*result.center.dims, "component").values
    return np.nan_to_num(values.reshape(-1, result.sizes["component"]))


def rank(result: xr.Dataset) -> int:
    """The most components that can have any variance."""
    centred, variance = option(result, "center"), scaled_variance(result).values
    live = int((variance > 0).sum() if centred else (variance >= 0).sum())
    return min(live, result.attrs.get("n_observations", live + 1) - centred)


def rounding_variances(result: xr.Dataset, dtype: Any = np.float64) -> Array:
    """For each feature, the variance that the rounding of its values and of the arithmetic could give it."""
    stored = float(np.finfo(result.scores.dtype if "scores" in result else dtype).eps)
    squares = np.nan_to_num((result.center.values / result.scale.values) ** 2 + scaled_variance(result).values).ravel()
    squares *= (result.feature_variance.values.ravel() > 0) | (not option(result, "center"))
    rounding = stored**2 * squares + (300 * _EPSILON) ** 2 * float(result.total_variance)
    return rounding * max(1, result.center.size / result.attrs.get("n_observations", np.inf))


def is_null(result: xr.Dataset, dtype: Any = np.float64) -> Array:
    """Flags the components that are zero to the precision of the data, or of the solver. Scores show its dtype."""
    rounding = rounding_variances(result, dtype) @ vectors(result) ** 2
    return (result.explained_variance.values <= rounding) | (result.relative_error.values >= 1)


def is_whole(result: xr.Dataset) -> bool:
    """Whether an unrotated result is known to have every component with any variance."""
    from_first = np.array_equal(np.sort(result.component), np.arange(result.sizes["component"]) + 1)
    enough = result.sizes["component"] >= rank(result) or bool(is_null(result).any())
    return from_first and enough and has_all_features(result)


def unexplained(result: xr.Dataset) -> tuple[float, float]:
    """The variance outside an unrotated result's components, or zero if it is lost in theirs; and how much can be."""
    total, variances = float(result.total_variance), result.explained_variance.values
    lost = 3 * float(variances @ np.minimum(result.relative_error.values, 1)) + 16 * _EPSILON * total
    rest = total - float(variances.sum())
    return rest if rest > lost and not is_whole(result) else 0.0, lost


def has_more(result: xr.Dataset) -> bool:
    """Whether there is variance outside an unrotated result's components."""
    return unexplained(result)[0] > 0


def leading(result: xr.Dataset, n_components: int | None) -> xr.Dataset:
    """The first components: by default, all that have any variance."""
    usable = np.flatnonzero(~is_null(result))
    if n_components is not None:
        require_count("n_components", n_components)
    if (n_components or 1) > len(usable):
        raise BigPCAError(
            f"n_components={n_components or 1} is too many: the result has {counted(len(usable), 'component')} with "
            "any variance. Ask for fewer, or fit more."
        )
    chosen = usable[:n_components]
    return result.isel(component=slice(len(chosen)) if chosen[-1] == len(chosen) - 1 else chosen)


def selected(result: xr.Dataset, components: Any) -> xr.Dataset:
    """Components by their numbers, in the order given."""
    numbers, known = np.atleast_1d(components), result.component.values
    if numbers.dtype.kind not in "iu" or not np.isin(numbers, known).all():
        raise BigPCAError(
            f"The result has no component {components!r}. Give numbers among {listing(known)}, or fit more."
        )
    return result.sel(component=numbers)


def grids(result: xr.Dataset) -> dict[str, list[str]]:
    """The dimensions of each variable, where several lie end to end along the features."""
    return json.loads(result[VARIABLE].attrs.get(GRIDS, "{}")) if VARIABLE in result.coords else {}


def feature_names(result: xr.Dataset, positions: Array) -> Array:
    """The labels at some flat positions. A field's cells are named by all their coordinates."""
    center, dim = result.center, result.center.dims[0]
    layout = grids(result) if dim not in center.indexes or POSITIONS in center[dim].attrs else {}
    if center.ndim == 1 and not layout:
        index = center.indexes.get(dim, pd.RangeIndex(center.size))
        return index.to_flat_index().to_numpy()[positions]
    labels = Labels("", {str(dim): size for dim, size in center.sizes.items()}, center.coords.to_dataset())

    def on_grid(position: int) -> str:
        variable = center[VARIABLE].values[position]
        # Whole numbers have become floats, to be NaN for the other variables.
        places = (f"{dim}={center[f'feature_{dim}'].values[position]!s}".removesuffix(".0") for dim in layout[variable])
        return ", ".join([f"{VARIABLE}={variable}", *places])

    unique, back = np.unique(positions, return_inverse=True)
    names = map(on_grid if layout else labels.feature_name, unique)
    return np.array(list(names), object)[back].reshape(positions.shape)


def with_variables(dataset: xr.Dataset, variables: Mapping[str, Any]) -> xr.Dataset:
    """A coordinate that has one of their names gets an underscore."""
    for name in variables:
        if name in dataset.coords and dataset[name].dims != (name,):
            dataset = dataset.rename({name: free_name(name, dataset)})
    return dataset.assign(variables)
