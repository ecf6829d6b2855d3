"""Compiled kernels on disk, each under a hash of the whole package's source.

Numba's own cache looks only at the file that holds a kernel, and so misses a change to a function that the
kernel calls from another. This uses private parts of Numba, which is why `pyproject.toml` pins its version.
"""

import hashlib
import pickle
import sys
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


@cache
def source_digest() -> str:
    """A hash of Cellweave's source, so that what other code made is never taken for this code's."""
    digest = hashlib.sha256()
    for file in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(file.read_bytes())
    return digest.hexdigest()


class KernelCache(FunctionCache):
    """One file for each kernel and signature, in the folder that Numba chooses."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Unlike Numba's, this does not import the whole compiler first, which takes 0.25 s."""
        try:
            stored = pickle.loads(self._file(sig, target_context.codegen()).read_bytes())
        except Exception:  # A missing, emptied or damaged file fails in many ways, and each means: compile.
            return None
        return self._impl.rebuild(target_context, stored)

    def save_overload(self, sig: Any, data: Any) -> None:
        file = self._file(sig, data.codegen)
        partial = file.with_name(f"{file.stem}.{uuid.uuid4().hex}.partial")
        with suppress(OSError):
            self._impl.locator.ensure_cache_path()
            for other in file.parent.glob(f"{self._prefix}-*"):
                if source_digest()[:16] not in other.name:
                    other.unlink()
            partial.write_bytes(dumps(self._impl.reduce(data)))
            partial.replace(file)

    @property
    def _prefix(self) -> str:
        return f"{Path(self._py_func.__code__.co_filename).stem}.{self._py_func.__name__}"

    def _file(self, sig: Any, codegen: Any) -> Path:
        build = repr((sig, codegen.magic_tuple(), numba.__version__, sys.version))
        name = f"{self._prefix}-{source_digest()[:16]}-{hashlib.sha256(build.encode()).hexdigest()[:16]}.nbc"
        return Path(self.cache_path, name)
