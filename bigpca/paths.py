"""Paths and URLs that the user gives. A URL becomes a ``UPath``, which is used as a ``Path`` is."""

import difflib
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from fsspec import available_protocols
from upath import UPath

from bigpca.errors import BigPCAError

PathLike = str | os.PathLike[str] | UPath
StorageOptions = Mapping[str, Any] | None

_VERSIONS = ("ETag", "etag", "mtime", "created")  # What file systems call them.
_PUBLIC_OPTIONS = ("endpoint", "region", "profile", "project", "host", "protocol")


def is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike | UPath)


def is_remote(path: Any) -> bool:
    return isinstance(path, UPath) and path.protocol not in ("", "file", "local")


def as_path(name: PathLike, storage_options: StorageOptions = None) -> Path:
    if not is_path(name) or not str(name):
        raise BigPCAError(f"{name!r} is not a path. Give the name of a file or folder.")
    if is_remote(name):
        return name  # type: ignore[return-value]
    text = os.fspath(name) if isinstance(name, os.PathLike) else str(name)
    if text.startswith("file://"):  # Path.as_uri spells a space %20, and fsspec does not.
        text = plain if os.path.lexists(plain := text.removeprefix("file://")) else unquote(plain)
    if "://" in text:
        return _url(text, storage_options)
    try:
        path = Path(text).expanduser().absolute()
        path.exists()
    except (OSError, RuntimeError) as error:
        raise BigPCAError(f"{text} is not a usable path: {error}. Check it.") from error
    return path


def _url(text: str, storage_options: StorageOptions) -> Path:
    try:
        parts, options = urlsplit(text), storage_options or {}
    except ValueError:
        raise BigPCAError("The URL has brackets around something that is no address. Check it.") from None
    if "::" in text.partition("://")[0]:
        raise BigPCAError("bigpca takes no chained URLs. Give the last one alone, or open it with zarr or xarray.")
    # The URL goes into messages, logs and labels.
    if parts.password or parts.query or (parts.username and parts.scheme.startswith("http")):
        raise BigPCAError(
            f"The {parts.scheme} URL has credentials or a query. Give the URL alone, and those in storage_options=."
        )
    if options and all(name in available_protocols() and isinstance(own, Mapping) for name, own in options.items()):
        options = options.get(parts.scheme, {})
    try:
        # Another process may change the store, so no listing is remembered.
        path: Any = UPath(text.rstrip("/"), **{"use_listings_cache": False, **options})
        _ = path.fs
    except ImportError as error:
        extra = ' pip install "bigpca[s3]" does that.' if parts.scheme == "s3" else ""
        raise BigPCAError(f"Cannot open {text}: {str(error).rstrip('.')}.{extra}") from error
    except (ValueError, TypeError) as error:
        raise BigPCAError(f"Cannot open {text}: {error}. Check the URL and storage_options=.") from error
    return path


def matches(name: Any, storage_options: StorageOptions) -> dict[str, Path]:
    """The paths that a pattern with ``*`` stands for, in the order of their numbers. Anything else has none.

    They are named as a shell would spell them.
    """
    if not is_path(name) or "*" not in str(name):
        return {}
    path: Any = as_path(name, storage_options)
    with reaching(path):
        if path.exists():
            return {}
        root = next(parent for parent in path.parents if "*" not in str(parent))
        found = list(root.glob("/".join(path.parts[len(root.parts) :])))
    if not found:
        raise BigPCAError(f"No file matches {path}. Check the pattern.")
    found.sort(key=lambda match: re.sub(r"\d+", lambda number: number[0].zfill(20), str(match)))
    relative = not is_remote(path) and path == Path.cwd() / str(name) != Path(str(name))
    return {str(match.relative_to(Path.cwd()) if relative else match): match for match in found}


def resolved(path: Path) -> Path:
    return path if is_remote(path) else path.resolve()


def existing_path(name: PathLike, storage_options: StorageOptions = None) -> Path:
    """A path that exists, or an error that suggests the nearest name."""
    path: Any = as_path(name, storage_options)
    if is_remote(path):
        # A web server shows no folders, only the files in them.
        with reaching(path):
            if any(_has(place) for place in (path, path / "zarr.json", path / ".zgroup", path / ".zarray")):
                return path
        raise BigPCAError(f"{path} does not exist. Check the URL, and that storage_options= suits it.")
    if path.exists():
        return path
    close = difflib.get_close_matches(path.name, [entry.name for entry in path.parent.glob("*")], n=1, cutoff=0.75)
    raise BigPCAError(f"{path} does not exist. " + (f"Did you mean {close[0]}?" if close else "Check the path."))


def _has(path: Any) -> bool:
    """fsspec's ``exists`` takes any failure for absence."""
    try:
        return bool(path.fs.info(path.path))
    except FileNotFoundError:
        return False


@contextmanager
def reaching(path: Path) -> Iterator[None]:
    """Report a failure of a URL's server. Each client library has error types of its own."""
    try:
        yield
    except (BigPCAError, MemoryError, Warning):
        raise
    except Exception as error:
        if not is_remote(path):
            raise
        raise BigPCAError(
            f"Cannot reach {path}: {error}. Check the URL, the credentials and storage_options=."
        ) from error


@contextmanager
def without_secrets(storage_options: StorageOptions) -> Iterator[None]:
    """A server or a library may quote a credential in its error."""
    try:
        yield
    except Exception as error:
        secrets, causes, link = list(_secrets(storage_options or {})), "", error
        while link is not None:
            causes, link = causes + repr(link) + str(link), link.__cause__ or link.__context__  # type: ignore[assignment]
        if not any(secret in causes for secret in secrets):
            raise
        message = str(error)
        for secret in secrets:
            message = message.replace(secret, "***")
        raise BigPCAError(message) from None


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) >= 6 and not any(word in name for word in _PUBLIC_OPTIONS):
            yield value


def check_apart(target: Path, sources: Iterable[Path | str], noun: str = "input") -> None:
    """Refuse an output that is an input, holds one, or lies inside one."""
    for source in (name if "://" in str(name) else Path(name).resolve() for name in sources):
        a, b = (f"{str(path).rstrip('/')}/".replace(os.sep, "/") for path in (target, source))
        if a.startswith(b) or b.startswith(a):
            raise BigPCAError(f"Writing to {target} would change the {noun}, {source}. Choose another path.")


def files_under(path: Path) -> dict[str, tuple[int, str]]:
    """Each file's size and version, by its name below a folder. A single file is named ''."""
    if is_remote(path):
        remote: Any = path
        found, root = remote.fs.find(remote.path, detail=True), remote.path.rstrip("/")
        return {
            name.removeprefix(root).lstrip("/"): (
                info.get("size"),
                next((str(info[key]) for key in _VERSIONS if key in info), ""),
            )
            for name, info in found.items()
            if not name.endswith("/")  # The marker of an empty folder.
        }
    files = {"": path} if path.is_file() else {name: path / name for name in local_names(path)}
    stats = {name: file.stat() for name, file in files.items() if file.exists()}
    return {name: (stat.st_size, str(stat.st_mtime_ns)) for name, stat in stats.items()}


def local_names(folder: Path) -> Iterator[str]:
    """Those of the files below a folder."""
    for root, _, names in os.walk(folder, followlinks=True):
        place = f"{Path(root).relative_to(folder).as_posix()}/".removeprefix("./")
        yield from (place + name for name in names)
