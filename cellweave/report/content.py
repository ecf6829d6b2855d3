"""What the page is told of a result as a whole: its totals, warnings and charts."""

from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from cellweave._version import __version__

DOUBTFUL_BELOW = 0.9
_AMBIGUOUS_BELOW = 0.5
_LISTED_PAIRS = 30


class Census(NamedTuple):
    """What a whole result holds."""

    totals: dict[str, int]  # the counts that head the page and end a run
    # (3, frames): the cells, those with a link, and those of the frame before that link to this one
    frames: np.ndarray
    histogram: np.ndarray  # of the links' probabilities
    lengths: np.ndarray  # the tracks of one cell, of two, ...
    faults: dict[str, int]
    cases: dict[str, np.ndarray]  # (2, n) for each kind of case to review: the rank, and the cell's row

    @property
    def linked_shares(self) -> np.ndarray:
        """For each frame but the last, the share of its cells that link to the next."""
        return self.frames[2, 1:] / self.frames[0, :-1].clip(1)


class Result(Protocol):
    """The part of `Tracks` that the report reads. The tables of a large one are an excerpt."""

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
    def census(self) -> Census: ...
    @property
    def link_ends(self) -> tuple[np.ndarray, np.ndarray]: ...
    @property
    def track_units(self) -> dict[str, str]: ...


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


def describe(result: Result) -> dict[str, Any]:
    """The run as a whole, as JSON can hold it. Only the names of files are given, not their folders."""
    run, names, census = result.run, _frame_names(result.run), result.census
    timelapse = run.get("mode") == "timelapse"
    stains = [" ".join(row.get("marker", [])) for row in run.get("sheet", [])]
    return {
        "version": __version__,
        "timelapse": timelapse,
        "projected": "z" in result.cells,
        "inputs": [Path(file["path"]).name for file in run.get("inputs", [])],
        "totals": census.totals,
        "warnings": warnings(result),
        "doubtfulBelow": DOUBTFUL_BELOW,
        # As text, since JavaScript rounds whole numbers above 2^53.
        "frames": [
            {"number": str(number), "name": names.get(number), "cells": count}
            for number, count in zip(result.frames, census.frames[0].tolist(), strict=True)
        ],
        "stains": stains,
        "shares": _shares(result),
        "histogram": census.histogram.tolist(),
        "lengths": census.lengths.tolist(),
        "motion": _motion(result) if timelapse else {},
        "timings": {name: float(seconds) for name, seconds in run.get("timings", {}).items()},
        "corrections": len(run.get("corrections", [])),
    }


def _shares(result: Result) -> list[dict[str, Any]]:
    verdicts = {pair.get("source_frame"): pair.get("linked") for pair in result.run.get("pairs", [])}
    return [
        {"share": share, "linked": bool(verdicts.get(number, share))}
        for number, share in zip(result.frames, result.census.linked_shares.tolist(), strict=False)
    ]


def _motion(result: Result) -> dict[str, Any]:
    """Histograms of the tracks' speeds, and of the lengths of the cycles that were seen whole."""
    tracks = result.tracks
    if "speed" not in tracks:
        return {}
    length, time = ("unit" if unit.startswith("that of") else unit for unit in result.track_units.values())
    cycles = tracks.loc[tracks["complete_cycle"].astype(bool), "duration"]
    return {
        "speeds": _histogram(tracks["speed"], f"{length}{'s' * (length in ('pixel', 'unit'))} per {time}"),
        "cycles": _histogram(cycles, time if time == "s" else f"{time}s"),
    }


def _histogram(column: pd.Series, unit: str) -> dict[str, Any]:
    # Single precision, since speeds that differ only by rounding leave no room for bins.
    values = column.to_numpy(np.float32, na_value=np.nan).astype(np.float64)
    values = values[np.isfinite(values)]
    distinct, bins = np.unique(values), min(round(np.sqrt(len(values))) + 4, 40)
    edges = np.histogram_bin_edges(values, bins)
    # Durations are whole frames: bins of another width would hold one step and two in turn.
    if len(distinct) > 1 and (step := np.diff(distinct).min()) > np.ptp(distinct) / 1000:
        width = step * np.ceil((edges[1] - edges[0]) / step)
        edges = np.arange(distinct[0] - step / 2, distinct[-1] + width, width)
    median = float(np.median(values)) if len(values) else None
    return {
        "counts": np.histogram(values, edges)[0].tolist(),
        "edges": edges.tolist(),
        "median": median,
        "unit": unit,
    }
