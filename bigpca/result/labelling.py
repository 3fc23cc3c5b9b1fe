"""Put the input's labels on plain arrays."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.matrix import Labels

FORMAT = "bigpca"
# A result has the lowest version that can hold it. A reader of version 1 would project without the steps of version 2,
# and one of version 2 without the weights of a rotated result.
FORMAT_VERSION, FORMAT_WITH_STEPS, FORMAT_ROTATED = 1, 2, 3
WEIGHTS, STRUCTURE = "score_weights", "structure"

# The features that entered the first step: their dimension, which were used, and which each fitted feature is.
INPUT, USED, POSITION = "input_feature", "input_used", "input_position"
UNITS = "input_units"  # Attribute of a result, where the data had any.
LEVELS = "levels"  # Attribute of their names, if those were a MultiIndex.

_OF_COMPONENTS = (
    *("components", "scores", "explained_variance", "explained_variance_ratio", "singular_values", "relative_error"),
)
_BY_COMPONENT = (*_OF_COMPONENTS, WEIGHTS, STRUCTURE)
RESERVED = ("component", *_OF_COMPONENTS, "center", "scale", "feature_variance", "total_variance")


def storable_names(names: Iterable[Any], reserved: Iterable[str] = RESERVED) -> dict[Any, str]:
    """Rename whatever a result uses itself, or Zarr cannot store.

    >>> storable_names(["scale", "Scale", "mg/l", "cell type"])
    {'scale': 'scale_', 'Scale': 'Scale__', 'mg/l': 'mg_l', 'cell type': 'cell type'}
    """
    taken, renamed = {*reserved, "zarr.json"}, {}
    for name in dict.fromkeys(names):
        new = re.sub(r"^__+|^\.|[/\\\x00-\x1f]", "_", str(name))[:200] or "_"
        while new.lower() in taken:  # Some file systems ignore letter case.
            new += "_"
        taken.add(new.lower())
        renamed[name] = new
    return renamed


class Labeller:
    """The dimensions and coordinates that a matrix's results have."""

    def __init__(self, labels: Labels, reserved: Iterable[str] = RESERVED) -> None:
        dims = [labels.observation_dim, *labels.feature_sizes]
        names = storable_names([*dims, *labels.coords.variables], reserved)
        self.observation_dim, *self.feature_dims = (names[dim] for dim in dims)
        self._shape, self._cells = tuple(labels.feature_sizes.values()), labels.cells
        present = {*labels.coords.variables, *labels.coords.dims}
        self.coords = labels.coords.rename(
            {old: new for old, new in names.items() if old != new and old in present}
        ).copy()
        for variable in self.coords.variables.values():
            variable.attrs = {
                key: value for key, value in variable.attrs.items() if key not in ("bounds", "climatology")
            }

    def per_feature(self, values: Array) -> xr.Variable:
        """From a row for each feature, with a column for each component if there are columns."""
        if self._cells is not None:
            grid = np.full((math.prod(self._shape), *values.shape[1:]), np.nan if values.dtype.kind == "f" else 0)
            grid[self._cells] = values
            values = grid
        dims = (*self.feature_dims, *["component"] * (values.ndim - 1))
        return xr.Variable(dims, values.reshape(*self._shape, *values.shape[1:])).transpose(
            *dims[len(self._shape) :], ...
        )

    def scores(self, values: Any) -> xr.Variable:
        return xr.Variable((self.observation_dim, "component"), values)

    def dataset(self, variables: Mapping[str, Any], dims: Iterable[str], attrs: Mapping[str, Any]) -> xr.Dataset:
        """The variables, with every coordinate that lies along these dimensions."""
        coords = self.coords.drop_dims(set(self.coords.dims) - set(dims))
        return xr.Dataset(variables, coords.coords, dict(attrs))


def recorded_options(result: xr.Dataset) -> dict[str, Any]:
    """Those that are left out of a result where they have their defaults are filled in."""
    usual = {"array": None, "weights": None, "feature_weights": None, "missing": "raise", "unstored": "zero"}
    return usual | json.loads(result.attrs.get("options", "{}"))


def with_components(result: Any, *variables: str) -> xr.Dataset:
    """A checked result, with its dimension ``component`` even if a single one was selected."""
    check_result(result, *variables)
    if "component" in result.dims:
        return result
    restored = {name: result[name].expand_dims("component") for name in _BY_COMPONENT if name in result}
    return result.drop_vars(["component", *restored]).assign(restored)


def check_result(result: Any, *variables: str) -> None:
    if not isinstance(result, xr.Dataset) or result.attrs.get("format") != FORMAT:
        raise BigPCAError(
            f"This {type(result).__name__} is not a bigpca result. Give what bigpca.pca or bigpca.open_result returned."
        )
    if missing := [name for name in variables if name not in result]:
        raise BigPCAError(
            f"The result has no {missing[0]}. Give a whole result of bigpca.pca, fitted with its {missing[0]}."
        )
