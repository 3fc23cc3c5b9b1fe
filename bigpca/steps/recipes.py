"""Two usual pipelines, by name."""

from typing import Any

from bigpca.errors import BigPCAError, listing
from bigpca.steps.filters import FilterCells, FilterGenes
from bigpca.steps.logs import Log, Log1p
from bigpca.steps.normalize import Normalize
from bigpca.steps.variable import TopVariable

_RECIPES: dict[str, dict[str, Any]] = {
    "single-cell": {
        "steps": (
            FilterCells(min_genes=200),
            FilterGenes(min_cells=3),
            Normalize(1e4),
            Log1p(),
            TopVariable(2000, flavor="seurat"),
        ),
        "scale": True,
        "clip": 10,
    },
    "bulk": {"steps": (Normalize("median_ratio"), Log(2, pseudocount=32), TopVariable(500))},
}


def recipe(name: str) -> dict[str, Any]:
    """The arguments of :func:`bigpca.pca` for raw counts: ``"single-cell"`` or ``"bulk"``.

    Examples
    --------
    >>> print(*recipe("bulk")["steps"])
    Normalize(total='median_ratio') Log(base=2, pseudocount=32) TopVariable(n=500, flavor='variance')
    """
    if name not in _RECIPES:
        raise BigPCAError(f"There is no recipe {name!r}. Give one of {listing(_RECIPES)}.")
    return {**_RECIPES[name], "steps": list(_RECIPES[name]["steps"])}
