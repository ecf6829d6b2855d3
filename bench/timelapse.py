"""Time-lapse linking beside other trackers: `python -m bench.timelapse accuracy|speed|scaling`.

Each peer gets whichever of its settings makes the fewest errors against the truth. Cellweave is not tuned.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tifffile
from scipy.spatial import KDTree

from bench.harness import SHARED, case_maker, markdown_table, timed, warm_time
from bench.timelapse_peers import PEERS, Sequence, laptrack, laptrack_overlap
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.pipeline.linking.timelapse import link_timelapse

CASES = ["epidermis:1", "migration:4", "ipsc:4", "c2c12:10"]
CREDIT = (
    "epidermis: NoneqPhysLivingMatterLab/cell_interaction_gnn (Apache-2.0). "
    "migration: Zenodo 10.5281/zenodo.6087728 (CC BY 4.0). "
    "ipsc: jovialniyo93/cell-segmentation-and-tracking (MIT). "
    "c2c12: Ker et al. 2018, osf.io/ysaq2 (CC BY 4.0)."
)
Row = dict[str, Any]


def as_sequence(cells: pd.DataFrame, masks: np.ndarray | None = None) -> Sequence:
    frames = Sequence(cells, masks, 0).points
    return Sequence(cells, masks, np.median(np.concatenate([KDTree(p).query(p, [2])[0] for p in frames])))


def load(case: str) -> tuple[Sequence, pd.DataFrame]:
    """`case` is a data set and, after a colon, which of its frames to keep: every Kth."""
    name, every = case.split(":")
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder)
        case_maker("timelapse_cases").make(SHARED / "data" / "timelapse" / name, out, int(every))
        masks = [tifffile.imread(path) for path in sorted(out.glob("masks/*.tif"))]
        sequence = as_sequence(pd.read_csv(out / "cells.csv"), np.array(masks) if masks else None)
        return sequence, pd.read_csv(out / "truth.csv")


def score(truth: pd.DataFrame, links: pd.DataFrame) -> Row:
    scores = case_maker("timelapse_cases").score_lineage(truth, links)
    errors = scores["wrong"] + scores["missed"] + scores["wrong_bridges"]
    return {"errors": errors, "division F1": round(scores["division_f1"], 2)}


def as_links(cells: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    ends = cells[["frame", "label"]].to_numpy()[np.sort(rows, axis=1)].reshape(-1, 4)
    return pd.DataFrame(ends, columns=["source_frame", "source_label", "target_frame", "target_label"])


def calibration(truth: pd.DataFrame, links: pd.DataFrame) -> Row:
    """For bands of probability: the share of the links between neighbouring frames that are right."""
    links = links[links["target_frame"] == links["source_frame"] + 1]
    right = links.merge(truth, how="left", indicator=True)["_merge"].eq("both")
    bands = right.groupby(pd.cut(links["probability"].to_numpy(), [0, 0.9, 0.99, 1]), observed=True)
    return {f"right at p in {band}": f"{rows.mean():.3f} of {len(rows)}" for band, rows in bands}


def accuracy(cases: list[str], peers: list[str]) -> Iterator[Row]:
    for case in cases:
        sequence, truth = load(case)
        for form, cells in ("masks", sequence.masks), ("table", sequence.cells):
            if cells is not None:
                links = link_timelapse(cells).links
                yield (
                    {"data": case, "tracker": f"cellweave, {form}"}
                    | score(truth, links)
                    | calibration(truth, links)
                )
        for name in peers:
            peer = PEERS[name]
            if sequence.masks is not None or not peer.needs_masks:
                tried = [
                    score(truth, as_links(sequence.cells, peer.quietly(sequence, settings)))
                    | {"settings": settings}
                    for settings in peer.settings()
                ]
                yield {"data": case, "tracker": name} | min(tried, key=lambda row: row["errors"])


def race(data: str, ours: Any, peer: str, theirs: Any) -> Row:
    own = warm_time(partial(link_timelapse, ours), repeats=3, budget=1)[0]
    other = timed(theirs)[0]
    other = min(other, timed(theirs)[0]) if other < 1 else other
    return {"data": data, "cellweave s": own, "peer": peer, "peer s": other, "ratio": round(other / own, 1)}


def speed(cases: list[str]) -> Iterator[Row]:
    """LapTrack looks for divisions but closes no gaps, which is its quickest way to build lineages."""
    sequences = {case: load(case)[0] for case in cases}
    sequences["simulated, 5,000 x 10"] = as_sequence(simulate_timelapse(5000, 10).cells)
    for name, sequence in sequences.items():
        yield race(name, sequence.cells, "LapTrack", partial(laptrack, sequence, 0.75, 0.75))
    for name, sequence in sequences.items():
        if sequence.masks is not None:
            yield race(
                f"{name}, masks", sequence.masks, "OverLapTrack", partial(laptrack_overlap, sequence, 0.9)
            )


def scaling() -> Iterator[Row]:
    for cells, frames, dimensions in (
        (100, 100, 2),
        (100, 1000, 2),
        (5000, 10, 2),
        (50_000, 10, 2),
        (5000, 10, 3),
    ):
        table = simulate_timelapse(cells, frames, dimensions=dimensions).cells
        seconds = warm_time(partial(link_timelapse, table), repeats=1)[0]
        size = {"dimensions": dimensions, "frames": frames, "cells in all": len(table)}
        yield size | {"seconds": seconds, "microseconds a cell": round(seconds / len(table) * 1e6, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["accuracy", "speed", "scaling"])
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="NAME:EVERY")
    parser.add_argument("--peers", nargs="*", default=["laptrack", "trackpy"], choices=list(PEERS))
    arguments = parser.parse_args()
    if arguments.what == "scaling":
        print(markdown_table(scaling()))
        return
    cases = arguments.cases
    print(markdown_table(accuracy(cases, arguments.peers) if arguments.what == "accuracy" else speed(cases)))
    print(f"\nData: {CREDIT}")


if __name__ == "__main__":
    main()
