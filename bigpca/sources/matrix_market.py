"""Matrix Market files, which are parsed whole, and the folders in which Cell Ranger puts one beside its names."""

import csv
from dataclasses import replace
from pathlib import Path
from typing import IO

import pandas as pd
import scipy

from bigpca.errors import BigPCAError, listing
from bigpca.matrix import Source
from bigpca.sources import tenx
from bigpca.sources.request import Request
from bigpca.sources.text_files import opened
from bigpca.sources.values import store_of

SUFFIXES = (".mtx", ".mtx.gz")
_PARSING_BYTES = 36  # For each entry: as parsed, and compressed.


def matrices_in(folder: Path) -> list[Path]:
    """Version 2 puts its files one level down, in a folder for each genome."""
    found = ([p for suffix in SUFFIXES for p in folder.glob(f"{depth}*{suffix}")] for depth in ("", "*/"))
    # A file that has been unpacked beside its archive is one matrix.
    return list({p.with_name(p.name.removesuffix(".gz")): p for p in next(filter(None, found), [])}.values())


def open_folder(folder: Path, request: Request) -> Source:
    first, *others = sorted(matrices_in(folder))
    if others:
        names = [path.relative_to(folder) for path in (first, *others)]
        raise BigPCAError(f"{folder} holds several matrices: {listing(names)}. Give one of those files, or a list.")
    if not all(_name_files(first)):
        raise BigPCAError(
            f"{first.parent} lacks barcodes.tsv, or features.tsv or genes.tsv, which say which side is the cells. "
            f"Add them, or give {first.name} itself, with transpose=True if its rows are genes."
        )
    return open_path(first, request)


def open_path(path: Path, request: Request) -> Source:
    barcodes, features = _name_files(path)
    with opened(path) as file:
        *shape, entries, form, _, symmetry = scipy.io.mminfo(_Lines(file))
    if 0 in shape or (symmetry != "general" and (form == "array" or shape[0] != shape[1])):  # SciPy may crash on these.
        raise BigPCAError(f"{path} is a {symmetry} {form} of shape {tuple(shape)}. Give a general one, with values.")
    parsing = _PARSING_BYTES * entries * (1 if symmetry == "general" else 2) + 16 * max(shape)
    request.check_room(parsing, f"{path} is parsed whole, which", "give Cell Ranger's .h5 file, which is not")
    with opened(path) as file:
        values = scipy.io.mmread(_Lines(file))
    if not (barcodes and features):
        request.single(path)
        return Source(store_of(values), held=parsing)
    cells, genes = _read(barcodes)[0], _read(features)
    if sorted(shape) != sorted([len(cells), len(genes)]):
        raise BigPCAError(
            f"{path} has shape {tuple(shape)}, and lies beside {len(genes):,} features and {len(cells):,} barcodes. "
            "Give files that belong together, without header lines in the last two."
        )
    values = values.T if shape == [len(genes), len(cells)] else values
    genes = genes.iloc[:, :3].set_axis(
        ["gene_ids", "name", "feature_types"][: genes.shape[1]] if 1 in genes else ["name"], axis=1
    )
    return replace(tenx.as_source(store_of(values), path, cells, genes, request.array), held=parsing)


def _name_files(matrix: Path) -> tuple[Path | None, Path | None]:
    """The barcodes and the features. GEO puts a sample's name before all three."""
    prefix = matrix.name.removesuffix(".gz").removesuffix(".mtx").removesuffix("matrix")

    def find(*stems: str) -> Path | None:
        names = (f"{prefix}{stem}.tsv{suffix}" for stem in stems for suffix in (".gz", ""))
        return next((path for name in names if (path := matrix.with_name(name)).exists()), None)

    return find("barcodes"), find("features", "genes")


class _Lines:
    """SciPy's parser ends the process at a zero byte, or at a last line with a space and no line break."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._ending = file, b"\n"

    def read(self, size: int = -1) -> bytes:
        if b"\0" in (text := self._file.read(max(size, 2**20))):
            raise ValueError("it has zero bytes among its text")
        if not text:
            text, self._ending = self._ending, b""
        return text


def _read(path: Path) -> pd.DataFrame:
    with opened(path) as file:
        text = {"dtype": object, "na_filter": False, "quoting": csv.QUOTE_NONE, "encoding": "utf-8-sig"}
        return pd.read_csv(file, sep="\t", header=None, **text)
