"""Several matrices as one, with their features matched by name."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bigpca.blocks import Array
from bigpca.blocks.sparse import Picker, Sparse
from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix.alike import joined_columns, uneven_scalars
from bigpca.matrix.annotations import as_series, as_variable, free_name
from bigpca.matrix.arrange import Source
from bigpca.matrix.derived import Derived
from bigpca.matrix.subset import in_order_of, positions_of, same_labels
from bigpca.matrix.tiling import Tile
from bigpca.matrix.view import Labels, Matrix, unpacked_bytes
from bigpca.stores import Stacked

SHARED_NAMES = "shares_names"  # Attribute of the source coordinate, if a name alone does not identify an observation.


def stack(parts: Sequence[Matrix], names: Sequence[str]) -> Source:
    """The parts can be read by rows. Only features that all have are kept: the others are unknown, not zero."""
    if any(len(part.labels.feature_sizes) > 1 for part in parts):
        raise BigPCAError(
            "A list of inputs must hold tables, not fields. Join those with xarray.concat, and give that."
        )
    places = _shared_features([part.labels for part in parts], names)
    sparse, dtype = any(part.sparsity for part in parts), np.result_type(*{part.store.dtype for part in parts})
    stores = []
    for part, chosen in zip(parts, places, strict=True):
        picker = None if np.array_equal(chosen, np.arange(part.shape[1])) else Picker(chosen, part.shape[1])
        stores.append(Derived(part, partial(_aligned, picker, sparse), len(chosen), sparse, dtype))
    first = parts[0].labels
    dims = first.observation_dim, *first.feature_sizes
    coords = first.coords.drop_dims(dims[0], errors="ignore").isel({dims[1]: places[0]}, missing_dims="ignore")
    columns = _observations(parts, dims[0])
    coords = coords.drop_vars(columns, errors="ignore")
    coords = coords.assign_coords({name: as_variable(dims[0], column) for name, column in columns.items()})
    sources = pd.Categorical(names, dict.fromkeys(names)).repeat([part.shape[0] for part in parts])
    origin, name = as_variable(dims[0], sources), free_name("source", coords)
    if name != "source":
        warn(f"The observations have an annotation 'source', so the input that each came from is in {name!r}.")
    if dims[0] in coords.indexes and not coords.indexes[dims[0]].is_unique:
        origin.attrs[SHARED_NAMES] = 1
    paths = tuple(path for part in parts for path in part.paths)
    held = sum(part.held + unpacked_bytes(part.labels.coords) for part in parts)
    coords, held = coords.assign_coords({name: origin}), held + origin.nbytes
    return Source(Stacked(stores), dims, coords, paths=paths, held=held, origins=pd.Index(origin.values, object))


def _aligned(picker: Picker | None, sparse: bool, tiles: Iterator[Tile], dense_rows: int) -> Iterator[Tile]:
    for where, values in tiles:
        values = picker(values) if picker else values
        yield Tile(where, Sparse.from_dense(values) if sparse and not isinstance(values, Sparse) else values)


def _shared_features(parts: Sequence[Labels], names: Sequence[str]) -> list[Array]:
    """For each part, where the features that all have are, in the order of the first."""
    sizes = [next(iter(labels.feature_sizes.items())) for labels in parts]
    indexes = [labels.coords.indexes.get(dim) for labels, (dim, _) in zip(parts, sizes, strict=True)]
    indexes = [in_order_of(getattr(indexes[0], "names", ()), index) for index in indexes]
    named = [index for index in indexes if index is not None]
    if all(index.equals(named[0]) for index in named) and len({size for _, size in sizes}) == 1:
        if len(named) < len(parts):
            _check_order(parts, names)
        return [np.arange(sizes[0][1])] * len(parts)
    for name, index in zip(names, indexes, strict=True):
        if index is None or not index.is_unique:
            cause = (
                "has no feature names" if index is None else f"repeats the names {listing(index[index.duplicated()])}"
            )
            raise BigPCAError(
                f"The inputs' features differ, and input {name} {cause}. Give each unique names to be matched by."
            )
    places = np.stack([positions_of(named[0], index) for index in named])
    if not (shared := (places >= 0).all(axis=0)).any():
        other = int((places >= 0).sum(axis=1).argmin())
        raise BigPCAError(
            f"The inputs share no feature: {names[0]} has {listing(named[0], most=3)}, and {names[other]} has "
            f"{listing(named[other], most=3)}. Name their features alike, or check transpose=."
        )
    lost = dict.fromkeys(name for index, at in zip(named, places, strict=True) for name in index.delete(at[shared]))
    if lost:
        warn(f"The inputs share {counted(int(shared.sum()), 'feature')}. The others were left out: {listing(lost)}.")
    return list(places[:, shared])


def _check_order(parts: Sequence[Labels], names: Sequence[str]) -> None:
    """Where features are paired by position, any other coordinate that two inputs have must bear that out."""
    firsts: dict[Any, tuple[str, Array]] = {}
    indexed = [set(labels.feature_sizes) <= set(labels.coords.indexes) for labels in parts]
    for has_index, labels, name in sorted(zip(indexed, parts, names, strict=True), key=lambda entry: entry[0]):
        for key, variable in labels.coords.variables.items():
            if variable.dims == tuple(labels.feature_sizes) and (key in firsts or not has_index):
                first, values = firsts.setdefault(key, (name, variable.values))
                if not same_labels(values, variable.values):
                    raise BigPCAError(
                        f"The features have no index to match them by, and {first} and {name} differ in {key!r}. "
                        "Make that their index, or drop it if it does not identify them."
                    )


def _observations(parts: Sequence[Matrix], dim: str) -> dict[str, Any]:
    """Each annotation that any part has, with gaps for the others."""
    sides = [(part.labels.coords, part.labels.observation_dim, part.shape[0]) for part in parts]
    along = [name for coords, own, _ in sides for name, v in coords.variables.items() if v.dims == (own,) != (name,)]
    columns = joined_columns(sides, [*dict.fromkeys(along), *uneven_scalars([coords for coords, *_ in sides])])
    if not any(own in coords.variables for coords, own, _ in sides):
        return columns
    names = (as_series(c.variables[own]) if own in c else pd.Series(range(n)).astype(str) for c, own, n in sides)
    return columns | {dim: pd.concat(names, ignore_index=True)}
