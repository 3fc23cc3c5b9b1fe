"""Formats whose libraries read only local files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from bigpca.matrix import Source
from bigpca.paths import is_remote
from bigpca.sources.request import Request
from bigpca.stores.folders import Folder


def open_downloaded(opener: Callable[[Path, Request], Source], path: Any, request: Request) -> Source:
    """Open a file, from a temporary copy if it is at a URL."""
    if not is_remote(path):
        return opener(path, request)
    folder = Folder(path.fs.size(path.path))
    path.fs.get_file(path.path, str(folder.path / path.name))
    source = opener(folder.path / path.name, request)
    vars(source.store)["download"] = folder  # It goes when the store does.
    return source
