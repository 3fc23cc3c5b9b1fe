"""Preprocessing for ``pca(steps=[...])``: fitted in order, applied as the data is read, and replayed by ``project``."""

from bigpca.steps.base import Fitted, Step
from bigpca.steps.block import Block
from bigpca.steps.data import Data
from bigpca.steps.filters import FilterCells, FilterGenes, Select
from bigpca.steps.logs import Log, Log1p
from bigpca.steps.normalize import Normalize
from bigpca.steps.pearson import PearsonResiduals
from bigpca.steps.recipes import recipe
from bigpca.steps.regression import RegressOut
from bigpca.steps.variable import TopVariable

__all__ = [
    "Block",
    "Data",
    "FilterCells",
    "FilterGenes",
    "Fitted",
    "Log",
    "Log1p",
    "Normalize",
    "PearsonResiduals",
    "RegressOut",
    "Select",
    "Step",
    "TopVariable",
    "recipe",
]
