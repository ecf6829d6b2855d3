"""Results for the report's tests, and what a page has drawn."""

import numpy as np
import pandas as pd

from cellweave import Tracks
from cellweave.evaluation.tissue import simulate_tissue

ENDS = ["source_frame", "source_label", "target_frame", "target_label"]


def result(cells, links, **run):
    return Tracks.from_links(cells, pd.DataFrame({"probability": 0.99, **links}), run)


def layer(page, name, *columns, overlay="after"):
    read = f"(name) => Array.from(view.{overlay}.layers.{name}.data[name])"
    return np.array([page.evaluate(read, column) for column in columns]).T


def doubted_stack(offset=0.0):
    """Turned sections whose most doubtful link goes from frame 0 to frame 3, and that link."""
    tissue = simulate_tissue(400, 4, turn=True, warp=1, missed=0.15, seed=1)
    links = tissue.links.assign(probability=0.99)
    bridge = links.index[(links["source_frame"] == 0) & (links["target_frame"] == 3)][0]
    links.loc[[0, bridge], "probability"] = 0.8, 0.25
    cells = tissue.cells.assign(x=tissue.cells["x"] + offset, y=tissue.cells["y"] + offset)
    return result(cells, links, timings={"link": 1.5}), links.loc[bridge, ENDS].astype(int).tolist()
