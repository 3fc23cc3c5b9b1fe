"""Labels plus a chunked array in its stored orientation, seen as observations by features."""

from bigpca.matrix.arrange import Source, arrange
from bigpca.matrix.derived import Derived
from bigpca.matrix.tiling import Form, Tile, Tiler
from bigpca.matrix.view import POSITIONS, Labels, Matrix, Side, Where, label_bytes

__all__ = [
    "POSITIONS",
    "Derived",
    "Form",
    "Labels",
    "Matrix",
    "Side",
    "Source",
    "Tile",
    "Tiler",
    "Where",
    "arrange",
    "label_bytes",
]
