"""A whole run on simulated expression data."""

import tempfile
import time
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.cluster.vq import vq

import bigpca
from bigpca.cli.display import print_variances
from bigpca.errors import BigPCAError, size_text
from bigpca.reporting import check_report

_GENES, _CHUNK, _BUDGET = 500, 5_000, "100MB"
_GROUPS = np.array(["A", "B", "C", "D"], object)


def run_demo(folder: Path | None, report: Path | None, cells: int, progress: bool) -> None:
    if folder is not None and folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise BigPCAError(f"{folder} exists already. Give a new folder.")
    if report is not None:
        check_report(report, True, ())
    with tempfile.TemporaryDirectory(prefix="bigpca-demo-") as scratch:
        data, out = (Path(folder or scratch, name) for name in ("expression.zarr", "pcs.zarr"))
        print(f"Simulating {cells:,} cells x {_GENES} genes ({size_text(4 * cells * _GENES)}) in {len(_GROUPS)} groups")
        _simulate(data, cells)
        print(f"\nbigpca fit {data} -o {out} -k 8 --memory {_BUDGET}\n")
        print(bigpca.plan(data, 8, memory=_BUDGET, out=out))
        start = time.perf_counter()
        result = bigpca.pca(data, 8, memory=_BUDGET, out=out, progress=progress)
        seconds = time.perf_counter() - start
        print_variances(result)
        print(f"The fit took {seconds:.1f} s.\n")
        _print_groups(result)
        if report is not None:
            page = bigpca.report(result, report, data, title="Simulated expression data", overwrite=True)
            print(f"\nOpen the report: {page.as_uri()}")


def _simulate(path: Path, cells: int) -> None:
    """Log expression: a level for each gene, raised in the groups that it marks, plus noise."""
    rng = np.random.default_rng(0)
    groups = rng.choice(len(_GROUPS), cells, p=[0.4, 0.3, 0.2, 0.1])
    levels = (rng.uniform(2, 8, _GENES) + 1.2 * (rng.random((len(_GROUPS), _GENES)) < 0.08)).astype(np.float32)
    means = da.from_array(groups[:, None], chunks=_CHUNK).map_blocks(
        lambda block: levels[block[:, 0]],
        chunks=(da.core.normalize_chunks(_CHUNK, (cells,))[0], _GENES),
        dtype=np.float32,
    )
    values = means + da.random.default_rng(0).standard_normal(means.shape, chunks=means.chunks, dtype=np.float32)
    genes = np.array([f"gene{number}" for number in range(_GENES)], object)
    dataset = xr.Dataset(
        {"expression": (("cell", "gene"), values)}, {"gene": genes, "group": ("cell", _GROUPS[groups])}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dataset.to_zarr(path, consolidated=False)


def _print_groups(result: xr.Dataset) -> None:
    """Cluster the scores without looking at the planted groups, then compare."""
    scores = result.scores.sel(component=slice(1, len(_GROUPS) - 1)).values
    sample = scores[:1000]
    labels = fcluster(linkage(sample, "ward"), len(_GROUPS), "maxclust")
    clusters, _ = vq(scores, pd.DataFrame(sample).groupby(labels).mean().to_numpy())
    counts = pd.crosstab(result.group.values, clusters)
    counts = counts[counts.idxmax().sort_values().index]
    table = Table("Planted group", box=box.SIMPLE_HEAD)
    for number in range(counts.shape[1]):
        table.add_column(f"Cluster {number + 1}", justify="right")
    for group, row in counts.iterrows():
        table.add_row(str(group), *(f"{count:,}" for count in row))
    print(f"Cells clustered on the first {scores.shape[1]} components alone:")
    Console().print(table)
    print(f"The groups were found: {np.trace(counts) / len(scores):.2%} of the cells are in their own group's cluster.")
