"""What the caller asks of a source, and the choice of one array among several."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from bigpca.errors import BigPCAError, BudgetError, listing, size_text, warn

FILE_LIBRARY = 12 * 2**20  # What importing netCDF4, h5py or anndata takes.
LABEL_COPIES = 2  # As read from the file, and in pandas' index.


class Request(NamedTuple):
    array: str | None
    memory: int
    header: bool | None = None
    row_names: bool | None = None
    fitted_array: str | None = None
    allow_holes: bool = False
    taken: int = 0  # Of the memory, by earlier inputs of a list.

    def choose(self, arrays: Mapping[Any, Any], holder: object) -> Any:
        """The name of the array asked for or, if none was, of the only numeric one with two or more dimensions."""
        matrices = sorted((n for n, a in arrays.items() if a.ndim >= 2 and a.dtype.kind in "biuf"), key=str)
        if self.array is not None:
            if (name := str(self.array).strip("/")) in arrays:
                return name
            raise BigPCAError(
                f"{holder} has no array {self.array!r}. Set array= to one of {listing(matrices or arrays)}."
            )
        # A boolean array beside the data is a mask.
        matrices = [name for name in matrices if arrays[name].dtype.kind != "b"] or matrices
        if len(matrices) == 1:
            return self.substitute(matrices[0], holder)
        if self.fitted_array in matrices:
            return self.fitted_array
        if matrices:
            raise BigPCAError(
                f"{holder} holds several arrays: {listing(matrices, most=20)}. Choose one or more with array=."
            )
        raise BigPCAError(f"{holder} holds no dense numeric array of two or more dimensions. Give data that does.")

    def substitute(self, name: Any, holder: object) -> Any:
        """The array that is read for want of another, which is worth a word if the fit named another."""
        if self.fitted_array is not None and self.fitted_array.strip("/") != name:
            warn(
                f"{holder} has no {self.fitted_array!r}, which the result was fitted on, so {name!r} was read. "
                "If that is meant, name it with array=."
            )
        return name

    def check_room(self, needed: int, purpose: str, alternative: str) -> None:
        """Refuse to load what cannot fit. The budget named leaves room for the fit itself."""
        if self.taken + needed > self.memory:
            advised = int(1.5 * (self.taken + needed) + 3e7)
            purpose += f", beside the {size_text(self.taken)} of earlier inputs," if self.taken else ""
            raise BudgetError(
                f"{purpose} needs about {size_text(needed)}, and the memory budget is {size_text(self.memory)}. "
                f'Set memory="{size_text(advised)}", or {alternative}.',
                advised,
            )

    def single(self, holder: object) -> None:
        """Refuse ``array=`` where there is nothing to choose."""
        if self.array is not None:
            raise BigPCAError(f"array={self.array!r} was given, but {holder} is a single array. Leave array= out.")
