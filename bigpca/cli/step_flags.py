"""The flags for preprocessing, and the steps that they make, in a fixed order."""

from dataclasses import replace
from typing import Annotated, Any

from typer import Option

from bigpca.cli.flags import names, subset
from bigpca.errors import BigPCAError


def _flag(text: str, *spelling: str) -> Any:
    return Option(*spelling, help=text, rich_help_panel="Preprocessing", show_default=False)


Recipe = Annotated[str | None, _flag("single-cell or bulk, for raw counts. Other flags add to it, or change it.")]
MinCounts = Annotated[float | None, _flag("Keep cells with at least this total.")]
MaxCounts = Annotated[float | None, _flag("Keep cells with at most this total.")]
MinGenes = Annotated[int | None, _flag("Keep cells with at least so many genes.")]
MaxGenes = Annotated[int | None, _flag("Keep cells with at most so many genes.")]
MaxShare = Annotated[float | None, _flag("Keep cells with at most this share, such as 0.05, in genes like --pattern.")]
Pattern = Annotated[str | None, _flag("A regular expression for --max-share; by default ^MT-.")]
MinCells = Annotated[int | None, _flag("Keep genes seen in at least so many cells.")]
MaxCells = Annotated[int | None, _flag("Keep genes seen in at most so many cells.")]
MinGeneCounts = Annotated[float | None, _flag("Keep genes with at least this total.")]
MaxGeneCounts = Annotated[float | None, _flag("Keep genes with at most this total.")]
Normalize = Annotated[str | None, _flag("A total such as 1e4, median, or median_ratio.")]
Log1p = Annotated[bool, _flag("Take the natural log of 1 + x.", "--log1p")]
LogBase = Annotated[float | None, _flag("Take logs to this base; by default 2 with --pseudocount.", "--log")]
Pseudocount = Annotated[float | None, _flag("Add this before --log; by default 1.")]
Select = Annotated[str | None, _flag("Keep these genes after normalising, given like --features.")]
Top = Annotated[int | None, _flag("Keep so many of the most variable genes.")]
Flavor = Annotated[str | None, _flag("How --top ranks: variance (the default), seurat or seurat_v3.")]
Exclude = Annotated[
    str | None, _flag("Genes that --top may not choose: a regular expression, or given like --features.")
]
Batch = Annotated[str | None, _flag("An annotation within whose levels --top ranks.")]
Pearson = Annotated[bool, _flag("Take analytic Pearson residuals of the counts.", "--pearson-residuals")]
Theta = Annotated[float | None, _flag("Overdispersion for --pearson-residuals; by default 100.")]
ResidualClip = Annotated[
    float | None, _flag("Bound for --pearson-residuals; by default the root of the cells' number.")
]
RegressOut = Annotated[str | None, _flag("Annotations whose effects to remove, with commas between them.")]
Keep = Annotated[str | None, _flag("Annotations whose effects --regress-out must spare.")]
Categorical = Annotated[str | None, _flag("Those of them that are batches although they are numbers.")]
Clip = Annotated[float | None, _flag("Bound the centred and scaled values on both sides.")]


def preprocessing(flags: dict[str, Any]) -> dict[str, Any]:
    """The arguments ``steps``, ``scale`` and ``clip``, from the values of all the flags by name."""
    from bigpca import steps

    preset = steps.recipe(flags["recipe"]) if flags["recipe"] else {}
    chosen = {type(step): step for step in preset.get("steps", ())}

    def put(kind: type, **arguments: Any) -> None:
        if given := {name: value for name, value in arguments.items() if value is not None}:
            chosen[kind] = replace(chosen[kind], **given) if kind in chosen else kind(**given)

    def require(present: object, flag: str, *dependents: str) -> None:
        if not present and (orphans := [name for name in dependents if flags[name] is not None]):
            raise BigPCAError(
                f"--{orphans[0].replace('_', '-')} has no effect without {flag}. Add that, or leave it out."
            )

    require(flags["max_share"] is not None, "--max-share", "pattern")
    require(flags["top"] is not None or steps.TopVariable in chosen, "--top", "flavor", "exclude", "batch")
    require(flags["pearson"], "--pearson-residuals", "theta", "residual_clip")
    require(flags["regress_out"], "--regress-out", "keep", "categorical")
    logged = flags["log_base"] is not None or flags["pseudocount"] is not None
    if flags["log1p"] + logged + flags["pearson"] > 1 or (flags["pearson"] and flags["normalize"]):
        raise BigPCAError("Give one of --log1p, --log and --pearson-residuals, and the last without --normalize.")
    for kind, displaced in ((steps.Log1p, logged), (steps.Log, flags["log1p"]), (steps.Normalize, False)):
        if displaced or flags["pearson"]:
            chosen.pop(kind, None)

    cells = ("min_counts", "max_counts", "min_genes", "max_genes", "max_share", "pattern")
    put(steps.FilterCells, **{name: flags[name] for name in cells})
    totals = {"min_counts": flags["min_gene_counts"], "max_counts": flags["max_gene_counts"]}
    put(steps.FilterGenes, min_cells=flags["min_cells"], max_cells=flags["max_cells"], **totals)
    put(steps.Normalize, total=_total(flags["normalize"]))
    put(steps.Log, base=flags["log_base"], pseudocount=flags["pseudocount"])
    put(steps.Select, features=subset(flags["select"]))
    exclude = flags["exclude"] if "{" in (flags["exclude"] or "") else subset(flags["exclude"])  # As in RP{1,2}.
    put(steps.TopVariable, n=flags["top"], flavor=flags["flavor"], exclude=exclude, batch=flags["batch"])
    if flags["log1p"]:
        chosen[steps.Log1p] = steps.Log1p()
    if flags["pearson"]:
        chosen[steps.PearsonResiduals] = steps.PearsonResiduals()
        put(steps.PearsonResiduals, theta=flags["theta"], clip=flags["residual_clip"])
        if flags["flavor"] is None and steps.TopVariable in chosen:  # A recipe's flavor is for logs.
            put(steps.TopVariable, flavor="variance")
    put(
        steps.RegressOut,
        covariates=names(flags["regress_out"]),
        keep=names(flags["keep"]),
        categorical=names(flags["categorical"]),
    )

    order = [steps.FilterCells, steps.FilterGenes, steps.Normalize, steps.Log1p, steps.Log, steps.Select]
    late = [steps.PearsonResiduals, steps.RegressOut]
    # A plain variance ranks the final values; the other flavors need them before they are centred.
    by_variance = getattr(chosen.get(steps.TopVariable), "flavor", "") == "variance"
    order += [*late, steps.TopVariable] if by_variance else [steps.TopVariable, *late]
    # Residuals have unit variance by their model, and a clip of their own.
    scale = (preset.get("scale", False) and not flags["pearson"]) if flags["scale"] is None else flags["scale"]
    return {
        "steps": [chosen[kind] for kind in order if kind in chosen],
        "scale": "binomial" if flags["binomial"] else scale,
        "clip": (preset.get("clip") if scale else None) if flags["clip"] is None else flags["clip"],
    }


def _total(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return str(text).lower().replace("-", "_")
