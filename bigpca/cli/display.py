"""What the commands print of a result."""

import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table

from bigpca.errors import counted
from bigpca.result.labelling import WEIGHTS

_MOST_ROWS = 20


def print_variances(result: xr.Dataset) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in ("Component", "Variance", "Share", "Cumulative"):
        table.add_column(heading, justify="right")
    shares = result.explained_variance_ratio.values
    columns = result.component.values, result.explained_variance.values, shares, shares.cumsum()
    rows = [(f"PC{k}", f"{v:#.6g}".rstrip("."), f"{s:.2%}", f"{c:.2%}") for k, v, s, c in zip(*columns, strict=True)]
    for row in rows if len(rows) <= _MOST_ROWS else [*rows[: _MOST_ROWS - 2], ("...",), rows[-1]]:
        table.add_row(*row)
    Console().print(table)
    print(
        f"{result.attrs['n_observations']:,} observations x {int(result.center.count()):,} features; "
        f"{result.attrs['solver']} in {result.attrs['precision']}; "
        f"relative error of the variances about {float(result.relative_error.max()):.0e} at most"
    )


def print_compression(result: xr.Dataset) -> None:
    from bigpca.analysis import compression

    if WEIGHTS not in result:  # Rotated components have no order in which their errors add up.
        last = compression(result).iloc[-1]
        print(
            f"{counted(result.sizes['component'], 'component')}: compression ratio {last.ratio:,.1f}, "
            f"relative error {last.relative_error:.3g}, root mean square error {last.rms_error:.3g}"
        )
