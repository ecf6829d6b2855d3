"""Forced and forbidden links: read them, check them against one another, and apply them to a result."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cellweave.engine.links import Links, among
from cellweave.engine.solve.constraints import Constraints
from cellweave.errors import InputError
from cellweave.io.paths import PathLike
from cellweave.io.results import LINK_COLUMNS, link_table
from cellweave.io.tables.columns import refuse
from cellweave.io.tables.files import read_table
from cellweave.io.tables.names import plain_name
from cellweave.pipeline.graph.forest import CellIndex
from cellweave.pipeline.result.tracks import Tracks
from cellweave.pipeline.review.mending import mend

ENDS = LINK_COLUMNS[:4]
_FORCES = dict.fromkeys(("force", "forced", "accept"), True) | dict.fromkeys(
    ("forbid", "forbidden", "reject"), False
)
_NAMED = 10


def correct(
    tracks: Tracks | PathLike,
    corrections: PathLike | pd.DataFrame | None = None,
    *,
    forced: Any = (),
    forbidden: Any = (),
    threads: int | None = None,
) -> Tracks:
    """A new result that obeys these corrections and the earlier ones. Only affected pairs are solved again.

    `corrections` is a table or its path, with the four columns of a link and `action`: force or forbid.
    `forced` and `forbidden` are rows of (source frame, source label, target frame, target label).
    """
    start, tracks = time.perf_counter(), Tracks.of(tracks)
    given = [_listed(forced, "forced"), _listed(forbidden, "forbidden")]
    given += [] if corrections is None else [_read(corrections)]
    new = _located(tracks, pd.concat(given, ignore_index=True))
    earlier = _located(tracks, _recorded(tracks.run))
    # A second verdict on the same link is a change of mind.
    standing = earlier[~among(_rows(earlier), _rows(new))]
    every = pd.concat([standing, new], ignore_index=True).drop_duplicates(["source", "target", "forced"])
    _refuse(list(_contradictions(every, 2 if tracks.run.get("mode") == "timelapse" else 1)))

    found, solved = mend(tracks, _by_action(earlier), _by_action(every), threads)
    actions = every[ENDS].assign(action=np.where(every["forced"], "force", "forbid"))
    run = tracks.run | {
        "pairs": list(_recount(tracks, found, solved)),
        "corrections": actions.to_dict("records"),
        "solved_again": solved,
        "timings": tracks.run.get("timings", {}) | {"correct": time.perf_counter() - start},
    }
    corrected = Tracks.from_rows(tracks.cells.drop(columns=["track_id", "lineage_id"]), found, run)
    return replace(corrected, spellings=tracks.spellings)


def changes(before: Tracks, after: Tracks) -> tuple[int, int]:
    """How many links a correction added, and how many it removed."""
    kept = int(among(before.link_rows.pairs, after.link_rows.pairs).sum())
    return len(after.links) - kept, len(before.links) - kept


def _read(source: PathLike | pd.DataFrame) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        table, where = source, "the corrections"
    else:
        table, where = read_table(Path(source)), str(source)
    name = next((name for name in table.columns if plain_name(name) == "action"), None)
    if name is None:
        raise InputError(f"{where} has no column 'action', which says force or forbid for each link")
    # So that a copy of links.csv can be marked here and there.
    actions = table[name].astype("string").fillna("").str.strip().str.lower()
    refuse(table, name, where, ~actions.isin([*_FORCES, ""]).to_numpy(bool), "force or forbid")
    marked = (actions != "").to_numpy(bool)
    table = table.loc[marked, [plain_name(name) != "probability" for name in table.columns]]
    place = "line" if table.index.name == "line" else "row"
    return link_table(table, where)[ENDS].assign(
        forced=[_FORCES[action] for action in actions[marked]],
        place=[f"{where}, {place} {index}" for index in table.index],
    )


def _listed(links: Any, name: str) -> pd.DataFrame:
    if not isinstance(links, pd.DataFrame):
        try:
            links = pd.DataFrame([tuple(link) for link in links], columns=ENDS)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be rows of four numbers: {', '.join(ENDS)}") from None
    places = [f"{name}[{index}]" for index in range(len(links))]
    return link_table(links, name)[ENDS].assign(forced=name == "forced", place=places)


def _recorded(run: dict[str, Any]) -> pd.DataFrame:
    earlier = _read(pd.DataFrame(run.get("corrections", []), columns=[*ENDS, "action"]))
    return earlier.assign(place="an earlier correction")


def _located(tracks: Tracks, table: pd.DataFrame) -> pd.DataFrame:
    """With each end's row among the cells. A link that was written backward is turned round."""
    ends = table[ENDS].to_numpy(np.int64)
    ends = np.where((ends[:, 0] > ends[:, 2])[:, None], ends[:, [2, 3, 0, 1]], ends)
    table = pd.DataFrame(ends, columns=ENDS).assign(
        forced=table["forced"].to_numpy(bool), place=table["place"].to_numpy()
    )
    index, faults = CellIndex(tracks.cells), []
    for end, (frames, labels) in ("source", ends.T[:2]), ("target", ends.T[2:]):
        table[end] = index.find(frames, labels)
        faults += [
            f"{table['place'][row]}: frame {frames[row]} has no label {labels[row]}"
            for row in np.flatnonzero(table[end] < 0)
        ]
    faults += [f"{place}: both cells are in one frame" for place in table["place"][ends[:, 0] == ends[:, 2]]]
    _refuse(faults)
    return table


def _by_action(table: pd.DataFrame) -> Constraints:
    rows, forced = _rows(table), table["forced"].to_numpy(bool)
    return Constraints(rows[forced], rows[~forced])


def _rows(table: pd.DataFrame) -> np.ndarray:
    return table[["source", "target"]].to_numpy(np.int64)


def _contradictions(table: pd.DataFrame, most_targets: int) -> Iterator[str]:
    def name(link: Any, end: str) -> str:
        return f"label {link[f'{end}_label']} in frame {link[f'{end}_frame']}"

    for _, both in table[table.duplicated(["source", "target"], keep=False)].groupby(["source", "target"]):
        link = f"{name(both.iloc[0], 'source')} to {name(both.iloc[0], 'target')}"
        yield f"the link from {link} is both forced and forbidden ({'; '.join(both['place'])})"
    forced = table[table["forced"]]
    for end, other, most in ("source", "target", most_targets), ("target", "source", 1):
        for _, rivals in forced[forced.groupby(end)[end].transform("size") > most].groupby(end):
            partners = " and ".join(f"{name(link, other)} ({link['place']})" for _, link in rivals.iterrows())
            yield f"{name(rivals.iloc[0], end)} is forced to {partners}, but can have only {most}"


def _refuse(faults: list[str]) -> None:
    if faults:
        more = [f"and {len(faults) - _NAMED:,} more"] if len(faults) > _NAMED else []
        raise InputError("\n  ".join(["the corrections cannot be applied:", *faults[:_NAMED], *more]))


def _recount(tracks: Tracks, links: Links, solved: list[list[int]]) -> Iterator[dict[str, Any]]:
    """The run's pairs, with new shares wherever links may have changed."""
    stack = tracks.by_frame
    shares, ends = stack.linked_shares(links).tolist(), stack.frame(links.pairs)
    for index, pair in enumerate(tracks.run.get("pairs", [])):
        if any(low <= pair["source_frame"] and pair["target_frame"] <= high for low, high in solved):
            pair = pair | {"linked_share": shares[index], "linked": pair["linked"] or shares[index] > 0.1}
            if "confidence" in pair and shares[index]:
                # Links are no more probable than the alignment behind them.
                own = links.probability[(ends == (index, index + 1)).all(axis=1)]
                pair["confidence"] = max(pair["confidence"], float(np.median(own)))
        yield pair
