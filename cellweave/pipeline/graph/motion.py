"""How long each track of a time-lapse lasts, how far it goes, and whether it is a whole cell cycle."""

import numpy as np

from cellweave.pipeline.graph.forest import Forest


def track_motion(
    forest: Forest, last: np.ndarray, points: np.ndarray, time: np.ndarray
) -> dict[str, np.ndarray]:
    """Columns of tracks.csv. `last` is each track's last row; `points` and `time` have one row a cell.

    The step from a mother to her daughter belongs to neither.
    """
    previous, track, _, first = forest
    later = np.flatnonzero((previous >= 0) & (track[previous] == track))
    steps = np.linalg.norm(points[later] - points[previous[later]], axis=1)
    path, duration = np.bincount(track[later] - 1, steps, len(first)), time[last] - time[first]
    return {
        "duration": duration,
        "path_length": path.astype(float),
        "displacement": np.linalg.norm(points[last] - points[first], axis=1),
        "speed": path / np.where(duration > 0, duration, np.nan),
        "complete_cycle": (previous[first] >= 0) & np.isin(last, previous),
    }
