import numpy as np
import pandas as pd
import pytest
import tifffile

from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.result.tracks import Tracks

LINK = ["source_frame", "source_label", "target_frame", "target_label"]


@pytest.fixture
def masks():
    """Five frames. Cell 5 divides after frame 1, cell 9 is missed in frame 2, and cell 3 is seen once."""
    stack = np.zeros((5, 24, 32), np.uint16)
    for frame in range(5):
        if frame < 2:
            stack[frame, 4:10, 4 + frame : 12 + frame] = 5
        else:
            stack[frame, 3:7, 5:11], stack[frame, 8:12, 5:10] = 1, 2
        if frame != 2:
            stack[frame, 15:20, 18 + frame : 24 + frame] = 9
    stack[3, 1:4, 26:30] = 3
    return stack


@pytest.fixture
def links():
    rows = [(0, 5, 1, 5), (1, 5, 2, 1), (1, 5, 2, 2), (0, 9, 1, 9), (1, 9, 3, 9), (3, 9, 4, 9)]
    rows += [(frame, label, frame + 1, label) for frame in (2, 3) for label in (1, 2)]
    return pd.DataFrame(rows, columns=LINK).assign(probability=np.linspace(0.5, 0.95, len(rows)))


@pytest.fixture
def make_tracks():
    def make(inputs, links, **options):
        frames = open_frames(inputs, **options)
        return Tracks.from_links(
            frames.table(), pd.DataFrame({"probability": 1.0, **links}), frames.describe()
        )

    return make


@pytest.fixture
def tracks(masks, links, make_tracks, tmp_path):
    """The result for `masks`, which are stored in tmp_path / "masks.tif" with pixels of 0.5 µm."""
    metadata = {"axes": "TYX", "unit": "um"}
    tifffile.imwrite(tmp_path / "masks.tif", masks, imagej=True, resolution=(2, 2), metadata=metadata)
    return make_tracks(tmp_path / "masks.tif", links)
