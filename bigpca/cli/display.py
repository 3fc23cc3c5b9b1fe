"""What ``fit`` prints."""

import xarray as xr
from rich import box
from rich.console import Console
from rich.table import Table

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
