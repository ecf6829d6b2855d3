"""Serial sections: accuracy, speed and memory beside trackpy and LapTrack."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bench import section_peers as peers
from bench import section_sets as sets
from bench.data import present
from bench.harness import Rows, fastest, peak_memory, timed, warm_time
from bench.scores import score
from bench.section_cases import CASES, ultraplex_case
from cellweave import link_sections
from cellweave.engine import Cells, match
from cellweave.evaluation.tissue import THICK, simulate_tissue

Row = dict[str, Any]
SEEDS = range(20, 25)


def tissue(cells: int, **damage: Any) -> tuple[list[Cells], list[Cells], sets.Case]:
    """A simulated pair as given and perfectly aligned, and its truth."""
    made = simulate_tissue(cells, 2, **damage)
    (case,) = sets.from_tables(made.cells, made.truth)
    return [case.source, case.target], [Cells(made.aligned[made.rows(frame)]) for frame in (0, 1)], case


def f1(links: peers.Links, truth: sets.Case) -> float:
    return sets.f1(truth.count(*links))


def ours(source: Cells, target: Cells) -> peers.Links:
    found = match(source, target)
    return found.source, found.target


def accuracy() -> Rows:
    """Whole stacks of the real outlines."""
    for name in *CASES, "posed, no sizes":
        scores, sure = [], []
        for seed in SEEDS[:1] if name == "given" else SEEDS:
            cells, truth, _ = ultraplex_case(name.split(",")[0], seed)
            links = link_sections(cells.drop(columns="area") if "," in name else cells).links
            scores.append(score(truth, links))
            sure.append(score(truth, links[links.probability >= 0.99]))
        every, least = pd.DataFrame(scores), pd.DataFrame(sure).min()
        yield {
            "Case": name,
            "Mean F1": f"{every.link_f1.mean():.4f}",
            "Lowest": f"{every.link_f1.min():.4f}",
            "Lowest bridge F1": f"{every.bridge_f1.min():.4f}" if name == "dirty" else None,
            "p ≥ .99: precision, recall": f"{least.link_precision:.3f}, {least.link_recall:.3f}",
        }


def thick() -> Rows:
    """Half of the cells end at each cut. Ours are turned, mirrored and warped; the oracle's are aligned."""
    for warp, jitter in ((0.5, 0.05), (0.5, 0.15), (1.0, 0.05), (1.0, 0.15)):
        scores = []
        for seed in range(20, 30):
            damage = {"thickness": THICK, "turn": True, "mirror": 0.3, "warp": warp, "jitter": jitter}
            given, aligned, truth = tissue(1000, seed=seed, **damage)
            oracle = [
                f1(peers.mutual_nearest_links(*aligned, radius), truth) for radius in (np.inf, 3, 4, 6, 8, 12)
            ]
            scores.append((f1(ours(*given), truth), oracle[0], max(oracle)))
        mean = np.mean(scores, axis=0)
        figures = mean[0], np.min(scores, axis=0)[0], mean[1], mean[2]
        names = "Mean F1", "Lowest", "Mutual nearest", "With the best radius"
        yield {"`warp`": warp, "`jitter`": jitter} | {
            name: f"{figure:.4f}" for name, figure in zip(names, figures, strict=True)
        }


def speed() -> Rows:
    """Warm calls. Peers get aligned sections and a radius of three times the noise."""
    for cells in (10**3, 10**4, 10**5, 10**6):
        (given, _, truth), (turned, _, turned_truth) = tissue(cells), tissue(cells, turn=True)
        rows = truth.partner >= 0, truth.partner[truth.partner >= 0]
        radius = 3 * np.sqrt(((given[0].points[rows[0]] - given[1].points[rows[1]]) ** 2).sum(axis=1).mean())
        calls = {
            "aligned": (partial(ours, *given), truth),
            "turned": (partial(ours, *turned), turned_truth),
            "trackpy": (partial(peers.trackpy_links, *given, radius), truth),
            "Mutual nearest": (partial(peers.mutual_nearest_links, *given, radius), truth),
        }
        if cells <= 10**4:  # Its distance matrix is dense.
            calls["LapTrack"] = partial(peers.laptrack_links, *given, radius), truth
        row: Row = {"Cells": cells}
        for name, (call, true) in calls.items():
            seconds, links = (fastest if cells == 10**6 else warm_time)(call, 30, 1.0)
            row[f"{name}, ms"], row[f"{name} F1"] = seconds * 1e3, f"{f1(links, true):.4f}"
        yield row


def _against_trackpy(case: sets.Case) -> list[tuple[float, np.ndarray]] | None:
    """Our seconds and counts of links, and trackpy's. None if it gives up on a subnet."""
    from trackpy import SubnetOversizeException

    theirs = partial(peers.trackpy_links, case.source, case.target, 0.7 * sets.spacing(case.source.points))
    with suppress(SubnetOversizeException):
        runs = [warm_time(call, budget=0.3) for call in (partial(ours, *case[:2]), theirs)]
        return [(seconds, case.count(*links)) for seconds, links in runs]
    return None


def hard() -> Rows:
    """The median pair of each set. trackpy solves few of them, and is only the yardstick."""
    for name in present(sets.cases, ["given", "dirty", "thick", "thick, ragged", "cones", "fish", "tumour"]):
        cases = sets.cases(name)
        row: Row = {"Pair": f"`{name}`", "Cells": len(cases[0].source)}
        results = zip(*filter(None, map(_against_trackpy, cases)), strict=True)
        for linker, own in zip(("Cellweave", "trackpy"), results, strict=True):
            seconds, counts = zip(*own, strict=True)
            row[f"{linker}, ms"] = 1e3 * float(np.median(seconds))
            if linker == "Cellweave":
                row["Cellweave F1"] = f"{sets.f1(sum(counts)):.4f}" if np.any(counts) else None
        yield row | {"Times as fast": row["trackpy, ms"] / row["Cellweave, ms"]}


def tumour() -> Rows:
    """The cost a cell, on one thread."""
    for cells in (10**4, 10**5, 10**6):
        case = sets.tumour(cells)
        call = partial(case.match, threads=1)
        seconds, found = timed(call) if cells == 10**6 else warm_time(call, budget=0.5)
        counts = case.count(found.source, found.target)
        yield {"Cells": cells, "µs a cell": seconds / cells * 1e6, "F1": f"{sets.f1(counts):.3f}"}


def _timed_match(source: Cells, target: Cells) -> Row:
    torn, stranger = tissue(1000, turn=True, tears=1)[0], tissue(1000, seed=1)[0][0]
    for other in (torn[1], stranger):  # Between them, they load every kernel.
        match(torn[0], other)
    seconds, found = timed(partial(match, source, target))
    return {"Milliseconds": seconds * 1e3, "Links": len(found.source)}


def million() -> Rows:
    """One call, and the peak memory of the whole process."""
    rng, turn, cells = np.random.default_rng(0), np.array([[0.6, 0.8], [-0.8, 0.6]]), 10**6
    clusters = rng.random((cells // 100, 2)).repeat(100, axis=0) * cells**0.5 + rng.normal(0, 0.5, (cells, 2))
    inputs = {
        "turned": tissue(cells, turn=True)[0],
        "clustered": [Cells(clusters), Cells(clusters @ turn + rng.normal(0, 0.002, (cells, 2)))],
        "unrelated": [Cells(rng.random((cells, 2))) for _ in range(2)],
    }
    for name, pair in inputs.items():
        megabytes, row = peak_memory(_timed_match, *pair)
        yield {"Input": name, **row, "Peak, MB": round(megabytes)}
