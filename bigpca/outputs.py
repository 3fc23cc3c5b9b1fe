"""Outputs that appear whole or not at all."""

import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from bigpca.errors import BigPCAError
from bigpca.paths import check_apart, files_under, is_remote, reaching

Check = Callable[[], object]
_ROOTS = ("zarr.json", ".zmetadata", ".zgroup")  # Without these, a folder does not open as a Zarr store.


def replacing(target: Path, check: Check) -> AbstractContextManager[Path]:
    """Give a path beside the target to write to, and move it into place if the block succeeds.

    ``check`` raises if the target may not be replaced. It runs first, and again before the move.
    """
    with reaching(target):
        check()
    return (_replacing_remote if is_remote(target) else _replacing_local)(target, check)


def check_file(target: Path, overwrite: bool, inputs: Iterable[Any]) -> None:
    """Refuse a path at which writing a single file would destroy something."""
    if is_remote(target):
        raise BigPCAError("Tables and reports are written to local files. Give a local path; only Zarr goes to a URL.")
    check_apart(target, inputs)
    if target.exists() and not target.is_file():
        raise BigPCAError(f"{target} exists and is not a file, so it is never replaced. Choose another path.")
    if target.exists() and not overwrite:
        raise BigPCAError(f"{target} exists. Set overwrite=True to replace it, or choose another path.")


@contextmanager
def _replacing_local(target: Path, check: Check) -> Iterator[Path]:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix=f".{target.name}.partial-", dir=target.parent))
    except OSError as error:
        raise _unwritable(target, error) from error
    new, old = staging / "new", staging / "old"
    try:
        yield new
        replaces = target.is_dir()  # Before the check, so that a result which arrives after it is not moved aside.
        check()
        if replaces and target.is_dir():  # A folder cannot be renamed onto another.
            target.rename(old)
        new.replace(target)
    except OSError as error:
        raise _unwritable(target, error) from error
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def _replacing_remote(target: Any, check: Check) -> Iterator[Path]:
    """An object store cannot rename, so the objects are copied under a lock, with the root's metadata last."""
    if not target.name:
        raise BigPCAError(f"{target} is a whole bucket. Give a path inside it.")
    fs, staging = target.fs, target.with_name(f".{target.name}.partial-{uuid.uuid4().hex[:12]}")
    try:
        fs.pipe_file((staging / "started").path, b"")  # It fails now, not after the fit, if nothing can be written.
    except Exception as error:  # Each file system has error types of its own.
        raise _unwritable(target, error) from error
    try:
        yield (new := staging / "new")
        with reaching(target), _locked(target):
            check()
            for roots in (True, False):
                _each(fs.rm_file, target, roots)
            for roots in (False, True):
                _each(lambda name: fs.cp_file(name, target.path + name.removeprefix(new.path)), new, roots)
    except OSError as error:
        raise _unwritable(target, error) from error
    finally:
        with suppress(OSError):
            _each(fs.rm_file, staging, roots=False)


def _each(action: Callable[[str], object], folder: Any, roots: bool) -> None:
    """Act on a store's root metadata, or on all else. fsspec's own bulk calls would read a name as a pattern."""
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(action, [f"{folder.path}/{name}" for name in files_under(folder) if (name in _ROOTS) == roots]))


@contextmanager
def _locked(target: Any) -> Iterator[None]:
    lock = target.with_name(f".{target.name}.lock")
    try:
        target.fs.pipe_file(lock.path, b"", mode="create")
    except FileExistsError as error:
        raise BigPCAError(
            f"Another run is moving its output to {target}. If that run was killed, remove {lock}, and all that is "
            f"under {target} unless it opens."
        ) from error
    try:
        yield
    finally:
        target.fs.rm_file(lock.path)


def _unwritable(target: Path, error: Exception) -> BigPCAError:
    return BigPCAError(f"Cannot write {target}: {error}. Choose a place that you can write to, and that has room.")
