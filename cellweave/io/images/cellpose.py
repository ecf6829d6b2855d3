"""The masks in Cellpose's _seg.npy files, which are pickles, read without running them."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


class _Record:
    """Stands in for whatever the pickle asks to build or call, and only keeps the arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


# The pure-Python reader, because the C one sizes a table by a number that the file chooses.
class _InertUnpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return type("Record", (_Record,), {})


def read_session_masks(path: Path) -> np.ndarray:
    with path.open("rb") as stream:
        np.lib.format.read_magic(stream)
        if not np.lib.format.read_array_header_1_0(stream)[2].hasobject:
            return np.load(path)
        (session,) = _InertUnpickler(stream).load().state[-1]
    _, shape, stored, fortran, data = session["masks"].state
    dtype = np.dtype(str(stored.arguments[0])).newbyteorder(stored.state[1])
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran else "C")
