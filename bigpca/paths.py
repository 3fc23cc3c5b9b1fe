"""Paths that the user gives, and outputs that appear whole or not at all."""

import difflib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bigpca.errors import BigPCAError

PathLike = str | os.PathLike[str]


def local_path(name: PathLike) -> Path:
    if not isinstance(name, str | os.PathLike) or not os.fspath(name):
        raise BigPCAError(f"{name!r} is not a path. Give the name of a file or folder.")
    text = os.fspath(name).removeprefix("file://")
    if "://" in text:
        raise BigPCAError("bigpca takes local paths, not URLs. Open a remote input with zarr or xarray, and pass that.")
    try:
        path = Path(text).expanduser().absolute()
        path.exists()
    except (OSError, RuntimeError) as error:
        raise BigPCAError(f"{text} is not a usable path: {error}. Check it.") from error
    return path


def existing_path(name: PathLike) -> Path:
    """A local path that exists, or an error that suggests the nearest name."""
    path = local_path(name)
    if path.exists():
        return path
    close = difflib.get_close_matches(path.name, [entry.name for entry in path.parent.glob("*")], n=1, cutoff=0.75)
    raise BigPCAError(f"{path} does not exist. " + (f"Did you mean {close[0]}?" if close else "Check the path."))


def check_apart(target: Path, sources: Iterable[Path]) -> None:
    """Refuse an output that is an input, holds one, or lies inside one."""
    for source in map(Path.resolve, sources):
        if target.is_relative_to(source) or source.is_relative_to(target):
            raise BigPCAError(f"Writing to {target} would change the input, {source}. Choose another output path.")


@contextmanager
def replacing(target: Path, check: Callable[[], object]) -> Iterator[Path]:
    """Give a path beside the target to write to, and move it into place if the block succeeds.

    ``check`` raises if the target may not be replaced. It runs first, and again before the move.
    """
    check()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=f".{target.name}.partial-", dir=target.parent))
    except OSError as error:
        raise _unwritable(target, error) from error
    new, old = staging / "new", staging / "old"
    try:
        yield new
        check()
        if target.is_dir():  # A folder cannot be renamed onto another.
            target.rename(old)
        new.replace(target)
    except OSError as error:
        raise _unwritable(target, error) from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(staging, ignore_errors=True)


def _unwritable(target: Path, error: OSError) -> BigPCAError:
    return BigPCAError(f"Cannot write {target}: {error}. Choose a folder that you can write to, and that has room.")
