"""Labels plus a chunked array in its stored orientation, seen as observations by features."""

from bigpca.matrix.arrange import Source, arrange
from bigpca.matrix.view import POSITIONS, Labels, Matrix, Side, Tile, Tiler, Where, label_bytes

__all__ = ["POSITIONS", "Labels", "Matrix", "Side", "Source", "Tile", "Tiler", "Where", "arrange", "label_bytes"]
