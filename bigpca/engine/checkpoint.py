"""The folder behind ``checkpoint=``: what each pass has summed so far, under a key that stands for all before it."""

import hashlib
import json
import os
import pickle
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bigpca.errors import BigPCAError, listing
from bigpca.paths import files_under, is_remote, reaching

_IDENTITY = "checkpoint.json"
_OWN = re.compile(r"(checkpoint\.json|[0-9a-f]{24}(-\d+-\d+)?\.pass)(\.[0-9a-f]{32})?")
_NUMPY = {"dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar"}
_DIFFERS = {
    "version": "another version of bigpca",
    "data": "other data, or by data that has changed since",
    "options": "other options, labels or steps",
}


def digest(*parts: Any) -> str:
    """Of arrays of numbers, and of anything with a telling ``repr``."""
    hasher = hashlib.sha256()
    for part in parts:
        numbers = isinstance(part, np.ndarray)
        hasher.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data if numbers else repr(part).encode())
    return hasher.hexdigest()[:24]


class Checkpoint:
    """Opens a checkpoint, or starts one. ``identity`` has a digest for each key of ``_DIFFERS``."""

    def __init__(self, folder: Path, identity: dict[str, str]) -> None:
        self.folder, self._key = folder, ""
        with reaching(folder):
            self._names = set(files_under(folder))
        if foreign := sorted(name or folder.name for name in self._names if not _OWN.fullmatch(name)):
            raise BigPCAError(f"{folder} is not a checkpoint: it holds {listing(foreign)}. Give a new folder.")
        if _IDENTITY not in self._names or not any(name.endswith(".pass") for name in self._names):
            self._discard(self._names)
            self._write(_IDENTITY, lambda file: file.write(json.dumps(identity).encode()))
            return
        stored = self._read(_IDENTITY, json.load)
        if causes := [text for key, text in _DIFFERS.items() if stored.get(key) != identity[key]]:
            raise BigPCAError(
                f"The checkpoint in {folder} was made by {causes[0]}. Make the same call again, or remove that folder "
                "to start afresh."
            )

    def next_key(self, *facts: Any) -> str:
        """A key for what comes next. If rounding or the plan makes any fact differ, later passes are done anew."""
        self._key = digest(self._key, *facts)
        return self._key

    def load(self, key: str) -> Any:
        return self._read(f"{key}.pass", lambda file: _Unpickler(file).load()) if f"{key}.pass" in self._names else None

    def save(self, key: str, state: Any) -> None:
        self._write(f"{key}.pass", lambda file: pickle.dump(state, file, protocol=5))

    def remove(self) -> None:
        with suppress(Exception):  # The result is safe, whatever is left here.
            self._discard(self._names - {_IDENTITY})
            self._discard({_IDENTITY})
            if not is_remote(self.folder):
                self.folder.rmdir()

    def _discard(self, names: Iterable[str]) -> None:
        for name in list(names):
            (self.folder / name).unlink(missing_ok=True)
            self._names.discard(name)

    def _read(self, name: str, parse: Any) -> Any:
        try:
            with (self.folder / name).open("rb") as file:
                return parse(file)
        except MemoryError:
            raise
        except Exception as error:  # A damaged pickle can raise anything.
            raise BigPCAError(
                f"Cannot read {name} in the checkpoint {self.folder}: {error}. Remove that folder to start afresh."
            ) from error

    def _write(self, name: str, fill: Any) -> None:
        """An object appears whole when its upload ends, and a local file when it is renamed."""
        remote = is_remote(self.folder)
        path = self.folder / (name if remote else f"{name}.{uuid.uuid4().hex}")
        try:
            if not remote:
                self.folder.mkdir(parents=True, exist_ok=True)
            self._names.add(path.name)
            with path.open("wb") as file:
                try:
                    fill(file)
                except BaseException:
                    if remote:
                        file.discard()  # type: ignore[attr-defined]
                        file.closed = True  # type: ignore[misc]
                    raise
                if not remote:
                    file.flush()
                    os.fsync(file.fileno())
            if not remote:
                path.replace(self.folder / name)
                self._names = self._names - {path.name} | {name}
        except MemoryError:
            raise
        except Exception as error:  # Each file system has error types of its own.
            raise BigPCAError(
                f"Cannot write the checkpoint {self.folder}: {error}. Choose a place that you can write to, with room."
            ) from error


class _Unpickler(pickle.Unpickler):
    """Others may be able to write to the folder, so it yields arrays and summaries, and runs nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        ours = module.startswith("bigpca.summaries.") or module == "bigpca.matrix.tiling"
        if (
            ours
            and "." not in name
            and isinstance(found := super().find_class(module, name), type)
            and issubclass(found, tuple)
        ):
            return found
        if (module, name) == ("builtins", "slice") or (module.partition(".")[0] == "numpy" and name in _NUMPY):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it refers to {module}.{name}")
