"""Time-lapse beside other trackers. Each peer gets its settings with the fewest errors; ours has none."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bench.data import present
from bench.harness import Rows, warm_time
from bench.lineage_cases import real_timelapse
from bench.scores import count_errors, division_f1
from bench.timelapse_peers import PEERS, Sequence, laptrack, laptrack_overlap, laptrack_tables, trackpy
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.pipeline.linking.linker import link_timelapse

CASES = ["epidermis:1", "migration:4", "ipsc:4", "c2c12:10"]
OTHER_RATES = ["epidermis:2", "migration:2", "migration:8", "ipsc:2", "ipsc:8", "c2c12:5", "c2c12:20"]
OTHER_CELLS = ["ecoli:2", "ecoli:3", "yeast:6", "yeast:12", "listeria:2", "worm:6", "ascidian:8"]
BANDS = ["Up to 0.9", "0.9 to 0.99", "Above 0.99"]


def as_sequence(cells: pd.DataFrame, masks: np.ndarray | None = None) -> Sequence:
    frames = Sequence(cells, masks, 0).points
    return Sequence(cells, masks, np.median(np.concatenate([KDTree(p).query(p, [2])[0] for p in frames])))


def as_links(cells: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    ends = cells[["frame", "label"]].to_numpy()[np.sort(rows, axis=1)].reshape(-1, 4)
    return pd.DataFrame(ends, columns=["source_frame", "source_label", "target_frame", "target_label"])


@cache
def load(case: str) -> tuple[Sequence, pd.DataFrame]:
    cells, masks, truth = real_timelapse(case)
    return as_sequence(cells, masks), truth


def contenders(name: str, case: str) -> list[pd.DataFrame]:
    """A tracker's links under each of its settings; none if it needs masks that the case lacks."""
    sequence = load(case)[0]
    if name not in PEERS:
        cells = sequence.masks if "masks" in name else sequence.cells
        return [] if cells is None else [link_timelapse(cells).links]
    peer = PEERS[name]
    if (peer.needs_masks and sequence.masks is None) or case not in (peer.cases or [case]):
        return []
    return [as_links(sequence.cells, peer.quietly(sequence, settings)) for settings in peer.settings()]


def divides(truth: pd.DataFrame) -> bool:
    return truth.query("source_label > 0").duplicated(["source_frame", "source_label"]).any()


def errors(trackers: list[str], cases: list[str]) -> Rows:
    for name in trackers:
        row = {"Tracker": name}
        for case in cases:
            truth = load(case)[1]
            tried = [(count_errors(links, truth), links) for links in contenders(name, case)]
            row[case] = ""
            if tried:
                count, links = min(tried, key=lambda found: found[0])
                divisions = division_f1(truth, links)
                row[case] = f"{count:,} ({divisions:.2f})" if divides(truth) else f"{count:,}"
        yield row


def accuracy() -> Rows:
    return errors(["**Cellweave, masks**", "**Cellweave, table**", *PEERS], CASES)


def other_rates() -> Rows:
    return errors(["Cellweave", "LapTrack"], OTHER_RATES)


def other_cells() -> Rows:
    peers = ["LapTrack", "LapTrack, overlap", "trackpy", "ByoTrack, Kalman"]
    return errors(["**Cellweave, masks**", "**Cellweave, table**", *peers], OTHER_CELLS)


def calibration() -> Rows:
    """For bands of probability: the share of the links between neighbouring frames that are right."""
    for case in [*CASES, "epidermis:2", "ecoli:3", "yeast:12", "listeria:2", "worm:6", "ascidian:8"]:
        links = (contenders("masks", case) or contenders("table", case))[0]
        links = links[links["target_frame"] == links["source_frame"] + 1]
        right = links.merge(load(case)[1], how="left", indicator=True)["_merge"].eq("both")
        bands = pd.cut(links["probability"].to_numpy(), [0, 0.9, 0.99, 1], labels=BANDS)
        shares = {band: f"{rows.mean():.3f} ({len(rows):,})" for band, rows in right.groupby(bands)}
        yield {"Data": case} | shares


def speed() -> Rows:
    """LapTrack looks for divisions but closes no gaps, which is its quickest way to build lineages."""
    real = present(load, [*CASES, "ecoli:2", "yeast:6", "listeria:2", "worm:6", "ascidian:8"])
    sequences = {case: load(case)[0] for case in real}
    sequences["Simulated, 5,000 cells in each of 10 frames"] = as_sequence(simulate_timelapse(5000, 10).cells)

    def race(name: str, cells: pd.DataFrame | np.ndarray, peer: Callable[[], np.ndarray]) -> dict:
        ours, theirs = warm_time(partial(link_timelapse, cells), 10)[0], warm_time(peer, 10)[0]
        return {"Input": name, "Cellweave, s": ours, "LapTrack, s": theirs, "Ratio": theirs / ours}

    for name, given in sequences.items():
        row = race(name, given.cells, partial(laptrack, given, 0.75, 0.75))
        row["LapTrack on tables, s"] = warm_time(partial(laptrack_tables, given, 0.75, 0.75), 1)[0]
        yield row | {"trackpy, s": warm_time(partial(trackpy, given, 0.5), 10)[0]}
    for name in (name for name in CASES if name in sequences and sequences[name].masks is not None):
        peer = partial(laptrack_overlap, sequences[name], 0.9)
        row = race(f"{name}, masks, against its overlap tracker", sequences[name].masks, peer)
        yield row | {"LapTrack on tables, s": "", "trackpy, s": ""}


def scaling() -> Rows:
    for cells, frames, dimensions in (
        (100, 100, 2),
        (100, 1000, 2),
        (5000, 10, 2),
        (50_000, 10, 2),
        (5000, 10, 3),
    ):
        table = simulate_timelapse(cells, frames, dimensions=dimensions).cells
        seconds = warm_time(partial(link_timelapse, table), repeats=1)[0]
        size = {"Dimensions": dimensions, "Frames": frames, "Cells in all": len(table)}
        yield size | {"Seconds": seconds, "µs a cell": round(seconds / len(table) * 1e6, 1)}
