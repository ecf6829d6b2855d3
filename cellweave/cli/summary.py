"""What a run prints when it ends."""

from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cellweave.pipeline.tracks import Tracks

_LISTED = 30


def summary(tracks: "Tracks") -> str:
    """The counts, the share of cells linked in each pair, and the pairs that could not be linked."""
    run, links, frames = tracks.run, tracks.links, tracks.frames
    position = {number: index for index, number in enumerate(frames)}
    bridges = (links["target_frame"].map(position) - links["source_frame"].map(position) > 1).sum()
    mothers = tracks.tracks["parent_track_id"]
    divisions = mothers[mothers > 0].nunique()
    lines = [
        f"Frames: {len(frames):,}. Cells: {len(tracks.cells):,}. Links: {len(links):,} "
        f"({bridges:,} across gaps). Tracks: {len(tracks.tracks):,}. Divisions: {divisions:,}."
    ]
    pairs = run.get("pairs", [])
    if len(frames) == 1:
        lines.append("The input holds one frame, so there was nothing to link.")
    elif len(pairs) <= _LISTED:
        lines += [
            f"  {p['source_frame']} -> {p['target_frame']}: {p['linked_share']:.1%} linked" for p in pairs
        ]
    else:
        shares = [pair["linked_share"] for pair in pairs]
        spread = f"lowest {min(shares):.1%}, median {median(shares):.1%}, highest {max(shares):.1%}"
        lines.append(f"  Linked per pair: {spread}. run.json lists every pair.")
    if "embedding" in run:
        lines.append(run["embedding"]["summary"])
    failed = [pair for pair in pairs if not pair["linked"]]
    for pair in failed[:_LISTED]:
        source, target = (_name(pair[end], run) for end in ("source_frame", "target_frame"))
        lines.append(f"Could not link {source} to {target}.")
    if len(failed) > _LISTED:
        lines.append(f"Could not link {len(failed) - _LISTED:,} more pairs.")
    return "\n".join(lines)


def _name(number: int, run: dict[str, Any]) -> str:
    files = run.get("inputs", [])
    if len(files) > 1 and run.get("frames") == list(range(len(files))):
        return f"frame {number} ({Path(files[number]['path']).name!r})"
    return f"frame {number}"
