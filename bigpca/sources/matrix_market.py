"""Matrix Market files, and the folders in which Cell Ranger puts one beside its names."""

import csv
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bigpca.errors import BigPCAError, listing
from bigpca.matrix import Source
from bigpca.sources import tenx
from bigpca.sources.market_entries import read_entries, read_header
from bigpca.sources.request import Request
from bigpca.sources.text_files import opened

SUFFIXES = (".mtx", ".mtx.gz")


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
    header, (barcodes, features) = read_header(path), _name_files(path)
    if not (barcodes and features):
        request.single(path)
        return read_entries(path, header, False, request)
    cells, genes = _read(barcodes)[0], _read(features)
    if sorted(header.shape) != sorted([len(cells), len(genes)]):
        raise BigPCAError(
            f"{path} has shape {header.shape}, and lies beside {len(genes):,} features and {len(cells):,} barcodes. "
            "Give files that belong together, without header lines in the last two."
        )
    bare = read_entries(path, header, header.shape == (len(genes), len(cells)), request)
    genes = genes.iloc[:, :3].set_axis(
        ["gene_ids", "name", "feature_types"][: genes.shape[1]] if 1 in genes else ["name"], axis=1
    )
    return replace(tenx.as_source(bare.store, path, cells, genes, request.array), held=bare.held, library=bare.library)


def _name_files(matrix: Path) -> tuple[Path | None, Path | None]:
    """The barcodes and the features. GEO puts a sample's name before all three."""
    prefix = matrix.name.removesuffix(".gz").removesuffix(".mtx").removesuffix("matrix")

    def find(*stems: str) -> Path | None:
        names = (f"{prefix}{stem}.tsv{suffix}" for stem in stems for suffix in (".gz", ""))
        return next((path for name in names if (path := matrix.with_name(name)).exists()), None)

    return find("barcodes"), find("features", "genes")


def _read(path: Path) -> pd.DataFrame:
    with opened(path) as file:
        text = {"dtype": object, "na_filter": False, "quoting": csv.QUOTE_NONE, "encoding": "utf-8-sig"}
        return pd.read_csv(file, sep="\t", header=None, **text)
