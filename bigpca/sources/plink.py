"""PLINK 1 genotypes: people by SNPs, as counts of each SNP's first allele, with NaN for a missing call."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.libraries import require
from bigpca.matrix import Source
from bigpca.paths import is_remote
from bigpca.sources.frames import unique_names
from bigpca.sources.request import FILE_LIBRARY, Request
from bigpca.stores import Box, Grid, Store
from bigpca.stores.base import reporting

SUFFIXES = (".bed",)
_OF_PEOPLE = {"family": "fid", "sex": "sex", "phenotype": "pheno"}
_OF_SNPS = {"chromosome": "chromosome", "position": "bp_position", "allele_1": "allele_1", "allele_2": "allele_2"}
_LINE_IN_MEMORY = 15  # Bytes for each in the files of names.
_PEOPLE = 4096  # Read at once, at least.


def open_path(path: Path, request: Request) -> Source:
    request.single(path)
    beside = [path.with_suffix(suffix) for suffix in (".fam", ".bim")]
    if is_remote(path) or not all(other.exists() for other in beside):
        raise BigPCAError(f"{path} needs its .fam and .bim files beside it, on a file system. Copy all three there.")
    names = _LINE_IN_MEMORY * sum(other.stat().st_size for other in beside)
    request.check_room(names, f"Holding the names of {path}", "thin the SNPs")
    bed = require("bed_reader", "genotype", "Reading PLINK").open_bed(path)
    people, snps = pd.Index(bed.iid, object), pd.Index(bed.sid, object)
    with path.open("rb") as file:
        packed, lines = (len(snps), len(people)) if file.read(3)[2:] == b"\0" else (len(people), len(snps))
    if (size := 3 + -(-packed // 4) * lines) != path.stat().st_size:
        raise BigPCAError(
            f"{path} has {path.stat().st_size:,} bytes, and its {len(people):,} people and {len(snps):,} SNPs call "
            f"for {size:,}. Copy all three files again."
        )
    people = people if people.is_unique else pd.Index(bed.fid, object) + "_" + people
    if not snps.is_unique:  # Those without a name are all called ".".
        snps = snps.where(~snps.duplicated(False), pd.Index(bed.chromosome, object) + ":" + bed.bp_position.astype(str))
    coords = {"axis_0": unique_names(people, "The file", "person"), "axis_1": unique_names(snps, "The file", "SNP")}
    for dim, fields in (("axis_0", _OF_PEOPLE), ("axis_1", _OF_SNPS)):
        coords |= {name: (dim, getattr(bed, field)) for name, field in fields.items()}
    store = _Genotypes(path, (len(people), len(snps)))
    return Source(store, coords=xr.Dataset(coords=coords), library=FILE_LIBRARY, usual_axis=0)


class _Genotypes(Store):
    pace = 0.25e-9
    keepable = False  # Unpacking is quicker than touching sixteen times the memory.

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        self.path, self.grid, self.dtype = path, Grid.regular(shape, (_PEOPLE, 1)), np.dtype(np.float32)

    def read(self, box: Box) -> Array:
        from bed_reader import open_bed

        with reporting(f"SNPs {box[1].start:,} to {box[1].stop - 1:,}", self.path):
            bed = open_bed(self.path, *self.shape, num_threads=1, skip_format_check=True)
            return bed.read(tuple(np.arange(span.start, span.stop) for span in box), "float32", order="F")

    def footprint(self, slab: tuple[int, ...]) -> int:
        return self.size_of(slab) + 16 * sum(self.shape)
