"""The command line. Each command imports what it needs as it runs, so that ``--help`` is quick."""

import gc
import re
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bigpca.cli.commands import app
from bigpca.errors import BigPCAError, BigPCAWarning

_NAMES = (
    "n_components|memory|overwrite|array|header|row_names|features|observations|observation_dim|transpose|"
    "solver|tol|ddof|out|metadata|absent|clip|seed|allow_holes|checkpoint|storage_options|"
    "missing|unstored|weights|feature_weights"
)
_ARGUMENT = re.compile(rf"""(?<![\w'/])({_NAMES})=(?:True|(False)|["']?([\w.+/-]*\w)["']?)?""")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's error is one message on standard error, and exit status 2."""
    with warnings.catch_warnings(), _tidy_on_sigterm():
        warnings.simplefilter("always", BigPCAWarning)
        warnings.showwarning = _show_warning
        try:
            app(_with_optional_values(sys.argv[1:] if arguments is None else arguments), prog_name="bigpca")
        except BigPCAError as error:
            print(f"error: {with_flags(error)}", file=sys.stderr)
            sys.exit(2)
        finally:
            if arguments is None:  # The process ends, and would first search all its libraries' objects for cycles.
                gc.freeze()


def _with_optional_values(arguments: list[str]) -> list[str]:
    """Typer has no flag whose value may be left out."""
    words: list[str] = []
    for word in arguments:
        if words[-1:] == ["--report="] and word.lower().endswith((".html", ".htm")):
            words[-1] += word
        elif words[-1:] == ["--scale"] and word == "binomial":
            words[-1] = "--scale-binomial"
        else:
            words.append({"--report": "--report=", "--scale=binomial": "--scale-binomial"}.get(word, word))
    return words


@contextmanager
def _tidy_on_sigterm() -> Iterator[None]:
    """A batch system sends SIGTERM before it kills. Exiting by an exception clears temporary copies."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def with_flags(message: object) -> str:
    """Spell the Python arguments in a message as flags, and keep the user's text from driving the terminal.

    >>> with_flags('Set memory="2GB" or header=False, or use array=.')
    'Set --memory 2GB or --no-header, or use --array.'
    """
    text = _ARGUMENT.sub(_flag, str(message))
    return "".join(character if character.isprintable() else " " for character in text)


def _flag(argument: re.Match[str]) -> str:
    name, negated, value = argument.groups()
    return f"--{'no-' if negated else ''}{name.replace('_', '-')} {value or ''}".rstrip()


def _show_warning(message: object, *details: Any, **more: Any) -> None:
    print(f"warning: {with_flags(message)}", file=sys.stderr)
