"""The labelled result, and its stored format."""

from bigpca.result.labelling import FORMAT, FORMAT_VERSION, Labeller, check_result, storable_names
from bigpca.result.storage import open_result, open_scores, save, writing

__all__ = [
    "FORMAT",
    "FORMAT_VERSION",
    "Labeller",
    "check_result",
    "open_result",
    "open_scores",
    "save",
    "storable_names",
    "writing",
]
