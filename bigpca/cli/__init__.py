"""The command line. Each command imports what it needs as it runs, so that ``--help`` is quick."""

import re
import sys
import warnings
from typing import Any

from bigpca.cli.commands import app
from bigpca.errors import BigPCAError, BigPCAWarning

_NAMES = (
    "n_components|memory|overwrite|array|header|row_names|features|observations|observation_dim|transpose|"
    "solver|tol|ddof|out|metadata|absent|clip|seed"
)
_ARGUMENT = re.compile(rf"""(?<![\w'/])({_NAMES})=(?:True|(False)|["']?([\w.+/-]*\w)["']?)?""")


def main(arguments: list[str] | None = None) -> None:
    """Run a command. A user's error is one message on standard error, and exit status 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", BigPCAWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="bigpca")
        except BigPCAError as error:
            print(f"error: {with_flags(error)}", file=sys.stderr)
            sys.exit(2)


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
