"""From a table's times to whole frame numbers, and back."""

import numpy as np
import pandas as pd


def number_times(stamps: np.ndarray) -> np.ndarray:
    """Frames from 0, each as many after the last as usual steps have passed, and at least one."""
    times, index = np.unique(stamps, return_inverse=True)
    steps = np.diff(times)
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 1
    return np.append(0, np.rint(steps / usual).clip(1, 2**40).cumsum()).astype(np.int64)[index]


def frame_times(frames: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """One time a frame, if the cells of each frame share one and it rises."""
    ends = pd.Series(times).groupby(frames).agg(["min", "max"]).to_numpy()
    steady = np.isfinite(times).all() and (ends[:, 0] == ends[:, 1]).all()
    return ends[:, 0] if steady and (np.diff(ends[:, 0]) > 0).all() else None
