"""What a step is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from bigpca.blocks import Array
from bigpca.errors import BigPCAError
from bigpca.options import is_number
from bigpca.steps.block import Block

if TYPE_CHECKING:
    from bigpca.steps.data import Data


@dataclass(frozen=True)
class Fitted:
    """What a step has learnt.

    Attributes
    ----------
    values
        What JSON holds: numbers, text, lists, and dicts with text for keys.
    features
        Numeric arrays whose last axis has an entry for each feature. ``apply`` gets those of its block's features.
    observations
        Arrays with an entry for each observation, which become coordinates. ``measure`` gives those of new data.
    keep_observations, keep_features
        Masks of what goes on to the next step. ``project`` drops the same features, and no observations.
    """

    values: Mapping[str, Any] = field(default_factory=dict)
    features: Mapping[str, Array] = field(default_factory=dict)
    observations: Mapping[str, Array] = field(default_factory=dict)
    keep_observations: Array | None = None
    keep_features: Array | None = None


class Step:
    """Override ``fit``, ``apply`` or both. The instance's attributes are its parameters, and must suit JSON.

    Attributes
    ----------
    keeps_zeros
        ``apply`` leaves zeros as they are, and can take sparse blocks. Otherwise it is given dense ones.
    columnwise
        A feature's output does not depend on the others, so those that are dropped later need not be computed.
    needs_counts
        Negative values are refused before ``apply`` sees them.
    takes_fractions
        Such a step has no doubts about data that looks like logarithms.
    selects
        ``fit`` may drop features.
    """

    keeps_zeros: ClassVar[bool] = False
    columnwise: ClassVar[bool] = False
    needs_counts: ClassVar[bool] = False
    takes_fractions: ClassVar[bool] = False
    selects: ClassVar[bool] = False

    defined: ClassVar[dict[tuple[str, str], type[Step]]] = {}

    def __init_subclass__(cls) -> None:
        Step.defined[cls.__module__, cls.__name__] = cls

    def fit(self, data: Data) -> Fitted:
        """Learn from the data as the earlier steps leave it."""
        return Fitted()

    def apply(self, block: Block, fitted: Mapping[str, Any]) -> Block | Array:
        """Change some whole observations, given the ``values`` and ``features`` that were fitted."""
        return block

    def measure(self, data: Data, fitted: Mapping[str, Any]) -> Mapping[str, Array]:
        """For ``project``: the coordinates that ``fit`` would have given these observations."""
        return {}

    def forecast(self, data: Data) -> Fitted:
        """For a plan: check what can be checked without reading, and foretell what ``fit`` will drop and add."""
        return Fitted()

    @property
    def passes(self) -> int:
        """How many times ``fit`` reads the data."""
        return int(type(self).fit is not Step.fit)

    @property
    def annotations(self) -> Sequence[str]:
        """The observations' coordinates that ``apply`` finds in ``block.annotations``."""
        return ()

    @property
    def changes_values(self) -> bool:
        return type(self).apply is not Step.apply

    @property
    def measures(self) -> bool:
        return type(self).measure is not Step.measure

    @property
    def name(self) -> str:
        return type(self).__name__

    def parameters(self) -> dict[str, Any]:
        return dict(vars(self))

    def __str__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self.parameters().items() if value not in (None, [], ()))
        return f"{self.name}({', '.join(given)})"

    def _refuse(self, name: str, wanted: str) -> None:
        raise BigPCAError(f"In {self.name}, {name} cannot be {getattr(self, name)!r}. Give {wanted}.")

    def _check_numbers(self, *names: str) -> None:
        """Each is None, or a number that is not negative."""
        for name in names:
            value = getattr(self, name)
            if value is not None and not (is_number(value) and value >= 0):
                self._refuse(name, "a finite number from zero up, or None")
