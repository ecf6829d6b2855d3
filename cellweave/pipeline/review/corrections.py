"""Forced links, forbidden links and debris: read them, check them together, and apply them to a result."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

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
_SPELLINGS = {"force": ("forced", "accept"), "forbid": ("forbidden", "reject"), "debris": ()}
_ACTIONS = {word: action for action, others in _SPELLINGS.items() for word in (action, *others)}
_NAMED = 10


def correct(
    tracks: Tracks | PathLike,
    corrections: PathLike | pd.DataFrame | None = None,
    *,
    forced: ArrayLike = (),
    forbidden: ArrayLike = (),
    debris: ArrayLike = (),
    threads: int | None = None,
) -> Tracks:
    """A new result that obeys these corrections and the earlier ones. Only affected pairs are solved again.

    Parameters
    ----------
    tracks
        A result, or its folder.
    corrections
        A table or its path, with the four columns of a link and `action`: force, forbid or debris.
    forced, forbidden
        Rows of (source frame, source label, target frame, target label). A forced link may skip frames.
    debris
        Rows of (frame, label): cells that are to have no link.
    threads
        At most this many; by default every core.

    Returns
    -------
    Tracks
        With its tracks and lineages numbered afresh.

    Raises
    ------
    InputError
        If a cell does not exist, or the corrections contradict one another. Then none is applied.
    """
    start, tracks = time.perf_counter(), Tracks.of(tracks)
    lists = {"forced": forced, "forbidden": forbidden, "debris": debris}
    given = [_listed(rows, name) for name, rows in lists.items() if not isinstance(rows, tuple) or rows]
    given += [] if corrections is None else [_read(corrections)]
    # Located as one table, since pandas costs as much for one row as for a thousand.
    recorded = _recorded(tracks.run)
    located = _located(tracks, pd.concat([recorded, *given], ignore_index=True))
    earlier, new = located[: len(recorded)], located[len(recorded) :]
    standing = earlier[~_overruled(earlier, new)]
    every = pd.concat([standing, new], ignore_index=True).drop_duplicates(["source", "target", "action"])
    # More than two daughters are a slip, unless the frames are so far apart that the run found such broods.
    most = np.bincount(tracks.source).max(initial=2) if tracks.run.get("mode") == "timelapse" else 1
    _refuse(list(_contradictions(every, most)))

    was_debris, is_debris = (_rows(table, "debris")[:, 0] for table in (earlier, every))
    found, solved, missing = mend(tracks, _by_action(earlier), _by_action(every), is_debris, threads)
    run = tracks.run | {
        "pairs": list(_recount(tracks, found, solved)),
        "corrections": every[[*ENDS, "action"]].to_dict("records"),
        "solved_again": solved,
        "solved_without": missing,
        "timings": tracks.run.get("timings", {}) | {"correct": time.perf_counter() - start},
    }
    cells, spellings = tracks.cells.drop(columns=["track_id", "lineage_id"]), tracks.spellings
    if len(was_debris) or len(is_debris):
        faults = np.array(cells.get("mask_fault", np.full(len(cells), None)), object)
        faults[was_debris], faults[is_debris] = None, "spurious"
        cells = cells.assign(mask_fault=pd.array(faults, "string"))
        # An empty column was read as numbers, and would be written back as it was spelled.
        if spellings and "mask_fault" in spellings.texts.column_names:
            spellings = spellings._replace(texts=spellings.texts.drop_columns("mask_fault"))
    return replace(Tracks.from_rows(cells, found, run), spellings=spellings, opened=tracks.opened)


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
        raise InputError(f"{where} has no column 'action', which says force, forbid or debris for each row")
    # So that a copy of links.csv can be marked here and there.
    actions = table[name].astype("string").fillna("").str.strip().str.lower()
    refuse(table, name, where, ~actions.isin([*_ACTIONS, ""]).to_numpy(bool), "force or forbid, or debris")
    marked = (actions != "").to_numpy(bool)
    table = table.loc[marked, [plain_name(name) != "probability" for name in table.columns]]
    actions = actions[marked].map(_ACTIONS).to_numpy(object)
    columns = {plain_name(name): name for name in table.columns}
    # Debris is the cell at a row's source, and is held as a link from that cell to itself.
    for own, other in zip(map(plain_name, ENDS[:2]), map(plain_name, ENDS[2:]), strict=True):
        if own in columns and other in columns and (actions == "debris").any():
            table[columns[other]] = (
                table[columns[other]]
                .astype(object)
                .mask(actions == "debris", table[columns[own]])
                .infer_objects()
            )
    place = "line" if table.index.name == "line" else "row"
    places = [f"{where}, {place} {index}" for index in table.index]
    return link_table(table, where)[ENDS].assign(action=actions, place=places)


def _listed(rows: Any, name: str) -> pd.DataFrame:
    repeats, words = (
        (2, "two numbers: frame, label") if name == "debris" else (1, f"four numbers: {', '.join(ENDS)}")
    )
    if name == "debris" and isinstance(rows, pd.DataFrame):
        rows = rows.filter(["frame", "label"]).to_numpy()
    if not isinstance(rows, pd.DataFrame):
        try:
            rows = pd.DataFrame([tuple(row) * repeats for row in rows], columns=ENDS)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be rows of {words}") from None
    places = [f"{name}[{index}]" for index in range(len(rows))]
    return link_table(rows, name)[ENDS].assign(action=_ACTIONS[name], place=places)


def _recorded(run: dict[str, Any]) -> pd.DataFrame:
    earlier = pd.DataFrame(run.get("corrections", []), columns=[*ENDS, "action"])
    return (_read(earlier) if len(earlier) else earlier).assign(place="an earlier correction")


def _located(tracks: Tracks, table: pd.DataFrame) -> pd.DataFrame:
    """With each end's row among the cells. A link that was written backward is turned round."""
    ends = table[ENDS].to_numpy(np.int64)
    ends = np.where((ends[:, 0] > ends[:, 2])[:, None], ends[:, [2, 3, 0, 1]], ends)
    table = pd.DataFrame(ends, columns=ENDS).assign(
        action=table["action"].to_numpy(object), place=table["place"].to_numpy()
    )
    index, faults = CellIndex(tracks.cells), []
    for end, (frames, labels) in ("source", ends.T[:2]), ("target", ends.T[2:]):
        table[end] = index.find(frames, labels)
        faults += [
            f"{table['place'][row]}: frame {frames[row]} has no label {labels[row]}"
            for row in np.flatnonzero(table[end] < 0)
        ]
    level = (ends[:, 0] == ends[:, 2]) & (table["action"] != "debris")
    faults += [f"{place}: both cells are in one frame" for place in table["place"][level]]
    _refuse(list(dict.fromkeys(faults)))
    return table


def _overruled(earlier: pd.DataFrame, new: pd.DataFrame) -> np.ndarray:
    """A second verdict on a link is a change of mind. So is debris that was forced, or the reverse."""
    rows, action = _rows(earlier), earlier["action"].to_numpy()
    unlinked = (action == "force") & np.isin(rows, _rows(new, "debris")).any(axis=1)
    revived = (action == "debris") & np.isin(rows[:, 0], _rows(new, "force"))
    return among(rows, _rows(new)) | unlinked | revived


def _by_action(table: pd.DataFrame) -> Constraints:
    return Constraints(_rows(table, "force"), _rows(table, "forbid"))


def _rows(table: pd.DataFrame, action: str | None = None) -> np.ndarray:
    rows = np.column_stack([table["source"], table["target"]]).astype(np.int64)
    return rows if action is None else rows[table["action"].to_numpy() == action]


def _contradictions(table: pd.DataFrame, most_targets: int) -> Iterator[str]:
    def name(link: Any, end: str) -> str:
        return f"label {link[f'{end}_label']} in frame {link[f'{end}_frame']}"

    if not any(table[end].duplicated().any() for end in ("source", "target")) and "debris" not in set(
        table["action"]
    ):
        return
    for _, both in table[table.duplicated(["source", "target"], keep=False)].groupby(["source", "target"]):
        link = f"{name(both.iloc[0], 'source')} to {name(both.iloc[0], 'target')}"
        yield f"the link from {link} is both forced and forbidden ({'; '.join(both['place'])})"
    forced, debris = (table[table["action"] == action] for action in ("force", "debris"))
    for _, cell in debris[debris["source"].isin(_rows(forced).ravel())].iterrows():
        yield f"{name(cell, 'source')} is debris ({cell['place']}), but is in a forced link too"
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
