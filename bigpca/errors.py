"""Errors and warnings, and the phrases that their messages share."""

import inspect
import math
import warnings
from collections.abc import Collection
from itertools import islice
from typing import Any


class BigPCAError(ValueError):
    """Base of every error that a user can cause. The message names the cause and the remedy."""


class BudgetError(BigPCAError):
    """The job cannot run within the memory budget; ``needed`` is a budget in bytes in which it can."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed


class BigPCAWarning(UserWarning):
    """Something about the data that the user should know, though the result is right."""


def warn(message: str) -> None:
    """Warn, pointing at the user's line however deep in the package the cause was found."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("bigpca."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, BigPCAWarning, stacklevel=level)


def listing(names: Collection[Any], total: int | None = None, most: int = 8) -> str:
    """Quote the first few of ``total`` names.

    >>> listing(["a", "b", "c"], most=2)
    "'a', 'b' and 1 more"
    """
    shown = [repr(str(name)) for name in islice(names, most)]
    rest = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def counted(number: int, noun: str) -> str:
    """A number with its noun.

    >>> counted(1, "feature"), counted(2000, "feature")
    ('1 feature', '2,000 features')
    """
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_text(size: float) -> str:
    """A size as ``memory=`` takes it, rounded up so that a quoted budget is enough.

    >>> size_text(599_200_000), size_text(12_310_000_000)
    ('600MB', '12.4GB')
    """
    if size >= 1e10:
        return f"{math.ceil(size / 1e8) / 10:g}GB"
    return f"{math.ceil(size / 1e6)}MB" if size >= 1e6 else f"{math.ceil(size / 1e3)}kB"
