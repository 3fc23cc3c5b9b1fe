"""The labelled result, and its stored format."""

from bigpca.result.labelling import FORMAT, FORMAT_VERSION, FORMAT_WITH_STEPS, Labeller, check_result, storable_names
from bigpca.result.storage import check_output, open_result, save, writing
from bigpca.result.stored_scores import open_scores

__all__ = [
    "FORMAT",
    "FORMAT_VERSION",
    "FORMAT_WITH_STEPS",
    "Labeller",
    "check_output",
    "check_result",
    "open_result",
    "open_scores",
    "save",
    "storable_names",
    "writing",
]
