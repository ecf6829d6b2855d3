"""Open a result folder that is dropped on the viewer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any


def get_reader(path: str | list[str]) -> Callable[[str], list[Any]] | None:
    if isinstance(path, str) and all((_folder(path) / name).is_file() for name in ("run.json", "links.csv")):
        return _read
    return None


def _folder(path: str) -> Path:
    return Path(path).parent if Path(path).name == "run.json" else Path(path)


def _read(path: str) -> list[Any]:
    from cellweave.napari.layers import result_layers
    from cellweave.pipeline.result.tracks import Tracks

    return result_layers(Tracks.load(_folder(path)), _folder(path).resolve().name)
