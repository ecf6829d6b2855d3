"""The kinds of input that the public calls take. Importing this does not load pandas."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict, Union

import numpy as np

from cellweave.io.paths import PathLike

if TYPE_CHECKING:
    import pandas as pd


class LazyFrames(Protocol):
    """Anything that gives a frame when it is indexed, such as a Dask or Zarr array."""

    def __getitem__(self, index: int, /) -> Any: ...


Paths: TypeAlias = PathLike | Sequence[PathLike]
"""A file, a folder, a pattern such as `*.tif`, or a list of files."""

ImageInput: TypeAlias = Paths | np.ndarray | Sequence[np.ndarray] | Iterator[np.ndarray] | LazyFrames
"""Images or label images: files, one array of all frames, or one array a frame."""

TableInput: TypeAlias = Union[PathLike, "pd.DataFrame"]
"""One table, or its file."""

CellInput: TypeAlias = Union[ImageInput, "pd.DataFrame", Sequence["pd.DataFrame"]]
"""Label images, outlines or tables of cells. An array of (n, 2) or (n, 3) is a frame's points."""


class ExportOptions(TypedDict, total=False):
    """The options of `reconstruct` that `Tracks.export` takes too."""

    images: ImageInput | None
    sheet: TableInput | None
    markers: str | Sequence[str] | None
    thickness: float | None
    pixel_size: float | None
    align: bool
    branches: bool
    rounds: bool
