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
    from napari.utils.notifications import show_warning

    from cellweave.napari.layers import result_layers
    from cellweave.napari.pixels import pixel_layers
    from cellweave.pipeline.result.tracks import Tracks

    tracks, name = Tracks.load(_folder(path)), _folder(path).resolve().name
    layers, notes = pixel_layers(tracks, name)
    for note in notes:
        show_warning(note)
    return layers + result_layers(tracks, name)
