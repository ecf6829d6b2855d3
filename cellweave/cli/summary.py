"""What a run prints when it ends."""

from statistics import median
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cellweave.pipeline.tracks import Tracks

_LISTED = 30


def summary(tracks: "Tracks") -> str:
    """The counts, the share of cells linked in each pair, and the pairs that could not be linked."""
    from cellweave.report.content import frame_names, totals

    run, frames = tracks.run, tracks.frames
    counts = (
        "Frames: {frames:,}. Cells: {cells:,}. Links: {links:,} ({gaps:,} across gaps). "
        "Tracks: {tracks:,}. Divisions: {divisions:,}."
    )
    lines = [counts.format_map(totals(tracks))]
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
    failed, names = [pair for pair in pairs if not pair["linked"]], frame_names(run)
    for pair in failed[:_LISTED]:
        source, target = (_name(pair[end], names) for end in ("source_frame", "target_frame"))
        lines.append(f"Could not link {source} to {target}.")
    if len(failed) > _LISTED:
        lines.append(f"Could not link {len(failed) - _LISTED:,} more pairs.")
    return "\n".join(lines)


def _name(number: int, names: dict[int, str]) -> str:
    return f"frame {number} ({names[number]!r})" if number in names else f"frame {number}"
