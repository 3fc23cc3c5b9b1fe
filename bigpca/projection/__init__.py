"""From data to scores with a fitted result, and back."""

from bigpca.projection.rebuilding import reconstruct
from bigpca.projection.scoring import project

__all__ = ["project", "reconstruct"]
