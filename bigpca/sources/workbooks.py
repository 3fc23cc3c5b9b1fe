"""One sheet of a workbook, as text with tabs."""

from pathlib import Path

import pandas as pd

from bigpca.errors import BigPCAError, listing
from bigpca.libraries import require

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def sheet_as_text(path: Path, name: str | None, remedy: str) -> str:
    require("python_calamine", "excel", "Reading a workbook")
    with path.open("rb") as file:
        sheets = pd.read_excel(file, None, header=None, dtype=object, na_filter=False, engine="calamine")
    filled = {key: sheet for key, sheet in sheets.items() if sheet.size}
    if name not in filled and (name is not None or len(filled) != 1):
        asked = "" if name is None else f", and none named {name!r}"
        raise BigPCAError(f"{path} has the sheets {listing(filled) or 'none'}{asked}. {remedy}.")
    return filled[name or next(iter(filled))].to_csv(sep="\t", header=False, index=False)
