"""Finished pieces of work on disk, each under the hash of everything that it depends on."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cellweave._kernel_cache import source_digest
from cellweave.io.paths import PathLike

Record = dict[str, np.ndarray]

FORMAT_VERSION = 1
_ENTRY = re.compile(r"[0-9a-f]{64}\.(npz|[0-9a-f]{32}\.partial)")


def key_of(*inputs: Any) -> str:
    """A hash of arrays, plain values, objects with a `fingerprint`, and tuples and dataclasses of those."""
    digest = hashlib.sha256(f"{FORMAT_VERSION} {source_digest()}".encode())
    _absorb(digest, inputs)
    return digest.hexdigest()


def _absorb(digest: Any, value: Any) -> None:
    if hasattr(value, "fingerprint"):
        value = value.fingerprint()
    elif is_dataclass(value):
        value = [getattr(value, field.name) for field in fields(value)]
    elif isinstance(value, dict):
        value = sorted(value.items())
    if isinstance(value, np.ndarray):
        digest.update(f"<{value.dtype} {value.shape}>".encode())
        digest.update(np.ascontiguousarray(value))
    elif isinstance(value, list | tuple):
        digest.update(f"<{len(value)}>".encode())
        for item in value:
            _absorb(digest, item)
    elif value is None or isinstance(value, str | int | float):
        digest.update(f"<{value!r}>".encode())
    else:
        raise TypeError(f"cannot hash a {type(value).__name__}")


class Store:
    """A folder of records. It is made when the first one is saved, and several runs may share it."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder)
        self.reused: list[str] = []
        self.saved: list[str] = []

    def load(self, key: str) -> Record | None:
        """The record, unless it is absent, fails its checksums or is another record under this name."""
        try:
            with self._path(key).open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
                record = dict(stored)
            if str(record.pop("key")) != key or str(record.pop("layout")) != _layout(record):
                return None
        except Exception:  # A damaged archive raises all manner of errors.
            return None
        self.reused.append(key)
        return record

    def save(self, key: str, record: Record) -> None:
        """The record appears whole or not at all."""
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / f"{key}.{uuid.uuid4().hex}.partial"
        entries: dict[str, Any] = {"key": key, "layout": _layout(record), **record}
        try:
            with partial.open("wb") as stream:
                np.savez(stream, **entries)
            partial.replace(self._path(key))
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(self.folder)) from error
        finally:
            partial.unlink(missing_ok=True)
        self.saved.append(key)

    def discard(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._path(key).unlink(missing_ok=True)

    def prune(self) -> None:
        """Delete the records that this run had no use for."""
        used = {self._path(key) for key in self.reused + self.saved}
        for file in set(self.folder.glob("*")) - used:
            if _ENTRY.fullmatch(file.name):
                file.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"


def _layout(record: Record) -> str:
    """The archive's own checksums miss a damaged list of its members."""
    return repr([(name, array.dtype.str, array.shape) for name, array in sorted(record.items())])
