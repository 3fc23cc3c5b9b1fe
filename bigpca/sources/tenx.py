"""Cell Ranger's HDF5 files, and the names of its genes, which its Matrix Market folders share."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bigpca.errors import BigPCAError, counted, listing, warn
from bigpca.matrix import Source
from bigpca.sources.annotated import OpenArray, labelled
from bigpca.sources.frames import unique_names
from bigpca.sources.request import FILE_LIBRARY, Request
from bigpca.stores import Compressed, Store

_MEMBERS = {"barcodes", "data", "indices", "indptr", "shape"}
_GENES = "Gene Expression"
_COLUMNS = {"id": "gene_ids", "genes": "gene_ids", "feature_type": "feature_types"}  # scanpy's names.


def matrix_groups(file: Any) -> list[str]:
    """Version 3 has one group, and version 2 one for each genome."""
    return [name for name, node in file.items() if hasattr(node, "keys") and set(node) >= _MEMBERS]


def from_file(file: Any, path: Path, request: Request, open_array: OpenArray) -> Source:
    groups, asked = matrix_groups(file), str(request.array).strip("/")
    if asked not in groups and len(groups) > 1:
        raise BigPCAError(f"{path} holds the genomes {listing(groups)}. Choose one with array=.")
    group = file[asked if asked in groups else groups[0]]
    # Genes by cells in CSC is cells by genes in CSR.
    shape = tuple(group["shape"][:].tolist()[::-1])
    indices, data = (open_array(group[name], True) for name in ("indices", "data"))
    store = Compressed(shape, 0, group["indptr"][:], indices, data, path)
    nodes = dict(group["features"]) if "features" in group else {"name": group["gene_names"], "genes": group["genes"]}
    genes = pd.DataFrame(
        {
            _COLUMNS.get(name, name): _values(node)
            for name, node in nodes.items()
            if getattr(node, "shape", None) == shape[1:] and not name.startswith("_")
        }
    )
    kind = None if asked in groups else request.array
    return replace(as_source(store, path, _values(group["barcodes"]), genes, kind), library=FILE_LIBRARY)


def as_source(store: Store, path: Path, barcodes: Any, genes: pd.DataFrame, kind: str | None) -> Source:
    """``genes`` has a column ``name``. Of several feature types, one ``kind`` is used, by default the genes."""
    genes = genes.drop(columns="name").set_index(unique_names(pd.Index(genes["name"]), path.name, "gene"))
    types = genes["feature_types"] if "feature_types" in genes else pd.Series(_GENES, genes.index)
    if kind is not None and kind not in set(types):
        raise BigPCAError(f"{path} has no features of type {kind!r}. Set array= to one of {listing(types.unique())}.")
    usual = (types == (kind or _GENES)).to_numpy(bool)
    if kind is None and usual.any() and not usual.all():
        warn(
            f"Only the genes of {path.name} are used, and not its {counted(int((~usual).sum()), 'feature')} of type "
            f"{listing(types[~usual].unique())}. Choose a type with array=, or any features with features=."
        )
    source = labelled(Source(store), path, pd.DataFrame(index=pd.Index(barcodes, dtype=object)), genes)
    return replace(source, usual=usual if usual.any() else None, usual_axis=0)


def _values(dataset: Any) -> Any:
    return dataset.asstr("utf-8")[:] if dataset.dtype.kind in "SO" else np.asarray(dataset)
