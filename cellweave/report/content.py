"""What the page is told of a result. Its size is bounded, however large the result."""

from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from cellweave._version import __version__

DOUBTFUL_BELOW = 0.9
MOST_CELLS = 1_200_000
_AMBIGUOUS_BELOW = 0.5
_LISTED_LINKS, _LISTED_PAIRS = 200, 30
_LINEAGES, _LINEAGE_TRACKS = 40, 3000
_MARKER_ROWS, _MARKER_COLUMNS = 200, 60
_CONTINUES, _CONTINUED = 1, 2


class Result(Protocol):
    """The part of `Tracks` that the report reads."""

    @property
    def cells(self) -> pd.DataFrame: ...
    @property
    def links(self) -> pd.DataFrame: ...
    @property
    def tracks(self) -> pd.DataFrame: ...
    @property
    def run(self) -> dict[str, Any]: ...
    @property
    def frames(self) -> list[int]: ...
    @property
    def source(self) -> np.ndarray: ...
    @property
    def target(self) -> np.ndarray: ...
    @property
    def linked_shares(self) -> np.ndarray: ...


def totals(result: Result) -> dict[str, int]:
    """The counts that head the page and end a run."""
    links = result.links
    first, second = (np.searchsorted(result.frames, links[f"{end}_frame"]) for end in ("source", "target"))
    return {
        "frames": len(result.frames),
        "cells": len(result.cells),
        "links": len(links),
        "gaps": int((second - first > 1).sum()),
        "tracks": len(result.tracks),
        "divisions": int((np.bincount(result.source) > 1).sum()),
        "doubtful": int((links["probability"] < DOUBTFUL_BELOW).sum()),
    }


def warnings(result: Result) -> list[str]:
    """The pairs that failed or cannot be trusted, in words."""
    names, pairs, lines = _frame_names(result.run), result.run.get("pairs", []), []

    def name(number: int) -> str:
        return f"frame {number} ({names[number]!r})" if number in names else f"frame {number}"

    # A pair with no confidence fits in several ways, and has no links. With a little, it has forced links.
    unsure = [pair for pair in pairs if pair.get("confidence", 1) < _AMBIGUOUS_BELOW]
    failed = [pair for pair in pairs if not pair.get("linked", True)]
    ambiguous = "The links from {} to {} are ambiguous: the cells fit in several ways, as on a lattice."
    rescaled, stretched = (
        [p for p in pairs if p.get("linked") and k in p] for k in ("magnification", "z_stretch")
    )
    for found, text in (
        (failed, "Could not link {} to {}."),
        (rescaled, "The magnification changes from {} to {}."),
        (stretched, "The scale of z changes from {} to {}."),
        (unsure, ambiguous),
    ):
        lines += [
            text.format(name(p["source_frame"]), name(p["target_frame"])) for p in found[:_LISTED_PAIRS]
        ]
        if len(found) > _LISTED_PAIRS:
            lines.append(f"The same holds for {len(found) - _LISTED_PAIRS:,} more pairs.")
    if unsure:
        lines.append("Appearance (--embed), a registration or forced links can settle an ambiguous pair.")
    return lines if len(result.frames) != 1 else ["The input holds one frame, so there was nothing to link."]


def _frame_names(run: dict[str, Any]) -> dict[int, str]:
    """Each frame's file name, where a file is a frame."""
    files = run.get("inputs", [])
    if len(files) > 1 and run.get("frames") == list(range(len(files))):
        return {number: Path(file["path"]).name for number, file in enumerate(files)}
    return {}


def doubtful_links(result: Result, most: int | None = None) -> np.ndarray:
    """Rows of `links`, the least probable first."""
    probability = result.links["probability"].to_numpy()
    rows = np.flatnonzero(probability < DOUBTFUL_BELOW)
    return rows[np.argsort(probability[rows], kind="stable")][:most]


def describe(result: Result, markers: pd.DataFrame | None) -> dict[str, Any]:
    """Everything but the cells, as JSON can hold it. Only the names of files are given, not their folders."""
    run, names, links = result.run, _frame_names(result.run), result.links
    timelapse = run.get("mode") == "timelapse"
    return {
        "version": __version__,
        "timelapse": timelapse,
        "projected": "z" in result.cells,
        "inputs": [Path(file["path"]).name for file in run.get("inputs", [])],
        "totals": totals(result),
        "warnings": warnings(result),
        "doubtfulBelow": DOUBTFUL_BELOW,
        "origin": _origin(result.cells),
        # As text, since JavaScript rounds whole numbers above 2^53.
        "frames": [{"number": str(number), "name": names.get(number)} for number in result.frames],
        "pairs": _pairs(result),
        "doubtful": _text_table(links.iloc[doubtful_links(result, _LISTED_LINKS)]),
        "histogram": np.histogram(links["probability"], 20, (0, 1))[0].tolist(),
        "lineages": _largest_lineages(result.tracks) if timelapse else [],
        "lengths": np.bincount(result.tracks["cell_count"])[1:].tolist(),
        "markers": _marker_facts(markers)
        if markers is not None
        else None
        if timelapse
        else _by_section(result),
        "timings": {name: float(seconds) for name, seconds in run.get("timings", {}).items()},
        "corrections": len(run.get("corrections", [])),
    }


def cell_arrays(result: Result) -> dict[str, np.ndarray]:
    """One entry a drawn cell, in order of frame; `start` has each frame's first."""
    cells, count = result.cells, len(result.cells)
    previous, probability, flags = (
        np.full(count, -1, np.int32),
        np.zeros(count, np.uint16),
        np.zeros(count, np.uint8),
    )
    previous[result.target] = result.source
    probability[result.target] = np.rint(result.links["probability"].to_numpy().clip(0, 1) * 1000)
    flags[result.source] = _CONTINUES
    flags[result.target] |= _CONTINUED
    labels = cells["label"].to_numpy()
    narrow = np.abs(labels).max(initial=0) < 2**31
    arrays: dict[str, np.ndarray] = {"previous": previous, "probability": probability, "flags": flags}
    arrays["label"] = labels.astype(np.int32 if narrow else np.int64)
    for axis, origin in _origin(cells).items():
        arrays[axis] = (cells[axis].to_numpy(np.float64) - origin).astype(np.float32)
    frames = cells["frame"].to_numpy()
    if count > MOST_CELLS:
        kept = _sample(result)
        arrays["previous"] = np.where(
            (previous >= 0) & kept[previous], kept.cumsum(dtype=np.int32)[previous] - 1, -1
        )
        arrays, frames = {name: values[kept] for name, values in arrays.items()}, frames[kept]
    return arrays | {"start": np.append(np.searchsorted(frames, result.frames), len(frames)).astype(np.int32)}


def _pairs(result: Result) -> list[dict[str, Any]]:
    verdicts = {pair.get("source_frame"): pair.get("linked") for pair in result.run.get("pairs", [])}
    return [
        {"share": share, "linked": bool(verdicts.get(number, share))}
        for number, share in zip(result.frames, result.linked_shares.tolist(), strict=False)
    ]


def _origin(cells: pd.DataFrame) -> dict[str, float]:
    """Taken off before the positions are narrowed to 32 bits."""
    return {axis: float(cells[axis].min()) if len(cells) else 0.0 for axis in "yx"}


def _sample(result: Result) -> np.ndarray:
    """The cells of a random share of the tracks, and both ends of each listed link."""
    chosen = np.random.default_rng(0).random(len(result.tracks) + 1) < MOST_CELLS / len(result.cells)
    kept, listed = chosen[result.cells["track_id"].to_numpy()], doubtful_links(result, _LISTED_LINKS)
    kept[result.source[listed]] = kept[result.target[listed]] = True
    return kept


def _largest_lineages(tracks: pd.DataFrame) -> list[list[float]]:
    """Rows of id, parent, first and last frame, and lowest probability. A mother precedes her daughters."""
    lineage = tracks["lineage_id"].to_numpy()
    size = np.bincount(lineage, tracks["cell_count"]) * np.bincount(lineage)
    rows = tracks[np.isin(lineage, np.argsort(-size, kind="stable")[:_LINEAGES])].head(_LINEAGE_TRACKS)
    columns = ["track_id", "parent_track_id", "first_frame", "last_frame", "min_probability"]
    return rows[columns].fillna(1.0).to_numpy().tolist()


def _marker_facts(markers: pd.DataFrame) -> dict[str, Any]:
    shown = markers.iloc[:_MARKER_ROWS, :_MARKER_COLUMNS]
    note = f"The first {len(shown):,} of {len(markers):,} cells. A blank was not measured."
    return _text_table(shown) | {"title": "Marker table", "note": note}


def _by_section(result: Result) -> dict[str, Any]:
    """The first cells' brightness in each section, or their labels if no image was measured."""
    cells, frames = result.cells, result.frames[:_MARKER_COLUMNS]
    value = next((name for name in cells if str(name).startswith("intensity")), "label")
    first = cells.loc[cells["track_id"] <= _MARKER_ROWS, ["track_id", "frame", value]].astype({value: object})
    table = first.pivot(index="track_id", columns="frame", values=value).reindex(columns=frames)
    stains = [" ".join(row.get("marker", [])) for row in result.run.get("sheet", [])] + [""] * len(frames)
    table.columns = [
        f"section {number} {stain}".strip() for number, stain in zip(frames, stains, strict=False)
    ]
    note = (
        f"The {value} of the first {len(table):,} of {len(result.tracks):,} cells in each section. "
        "The command cellweave reconstruct joins the measurements of all into one column a marker."
    )
    return _text_table(table.reset_index()) | {"title": "Cells through the stack", "note": note}


def _text_table(table: pd.DataFrame) -> dict[str, Any]:
    def text(value: Any) -> str:
        return "" if pd.isna(value) else f"{value:.5g}" if isinstance(value, float) else str(value)

    rows = [[text(value) for value in row] for row in table.itertuples(index=False)]
    return {"columns": [str(name) for name in table.columns], "rows": rows}
