"""The command line. Each command imports what it needs as it runs, so that ``--help`` is quick."""

import re
import sys
import warnings
from typing import Any

from bigpca.cli.commands import app
from bigpca.errors import BigPCAError, BigPCAWarning

_ARGUMENT = re.compile(
    r"(?<![\w'/])(n_components|memory|overwrite|array|features|observations|observation_dim|transpose|solver|tol|ddof|out)"
    r"""=(?:True|["']?([\w.+/-]*\w)["']?)?"""
)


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

    >>> with_flags('Set memory="2GB" or overwrite=True, or use array=.')
    'Set --memory 2GB or --overwrite, or use --array.'
    """
    text = _ARGUMENT.sub(lambda m: f"--{m[1].replace('_', '-')} {m[2] or ''}".rstrip(), str(message))
    return "".join(character if character.isprintable() else " " for character in text)


def _show_warning(message: object, *details: Any, **more: Any) -> None:
    print(f"warning: {with_flags(message)}", file=sys.stderr)
