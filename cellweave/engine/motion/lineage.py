"""Link a whole sequence: fit it a stretch at a time, then choose its links and divisions."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from cellweave.engine.assignment import assign
from cellweave.engine.links import Constraints, Links, Observer, link_keys
from cellweave.engine.motion.constraints import impose
from cellweave.engine.motion.fitting import Fit, Hints
from cellweave.engine.motion.options import as_graph
from cellweave.engine.motion.proposals import LONGEST_GAP
from cellweave.engine.motion.repair import repair
from cellweave.engine.motion.timeline import Embeddings, Priors, Snapshot

_STRETCH_CELLS = 150_000
_STRETCH_FRAMES = 24
_MARGIN = LONGEST_GAP + 1
# A link that is nearly as likely right as wrong costs little on average, and keeps a track whole.
_WORTH_LINKING = 0.4
_CONFIDENCE = 0.75


@dataclass(frozen=True, eq=False)
class Lineage(Links):
    """One entry a link, in order of source. Cells are numbered through all frames, in the order given."""

    parameters: list[dict[str, Any]]  # as fitted, for each stretch
    candidates: Links | None = None


def track(
    snapshots: Sequence[Snapshot],
    *,
    priors: Priors | None = None,
    embeddings: Embeddings | None = None,
    constraints: Constraints | None = None,
    keep_candidates: bool = False,
    threads: int | None = None,
    on_stage: Observer = lambda name, counts: None,
    watch: Callable[[list[range]], Iterable[range]] = iter,
) -> Lineage:
    """Link frames in order of time. A division is two links; a link may skip frames where a cell was missed.

    priors: `priors(i, j, points)` gives where the points of frame i are expected in frame j, or None.
    embeddings: `embeddings(i, j)` gives the (mean, log variance) of the cells of both frames.
    constraints: forced and forbidden links, free of contradictions.
    keep_candidates: also return every link that was still plausible at the end.
    on_stage: called with a name and some counts as each stage ends.
    watch: wraps the list of stretches, to show progress.
    """
    counts = np.array([len(snapshot.cells) for snapshot in snapshots], np.int64)
    start, filled = np.append(0, counts.cumsum()), counts.nonzero()[0].tolist()
    chosen, weighed, parameters = [], [], []
    for stretch in watch(_stretches(counts[filled])):
        index = filled[max(stretch.start - _MARGIN, 0) : stretch.stop + _MARGIN]
        fit = Fit(snapshots, index, Hints(priors, embeddings, constraints), threads, on_stage)
        fit.run()
        first, last = filled[stretch[0]], filled[stretch[-1]]
        own = range(start[first], start[last + 1])
        links, gap = _choose(fit)
        chosen.append(_from_cells(links, fit.timeline.row, own))
        if keep_candidates:
            weighed.append(_from_cells(_candidates(fit), fit.timeline.row, own))
        frames = [float(snapshots[i].time) for i in (first, last)]
        parameters.append({"frames": frames, "assignment_gap": gap, **fit.describe()})
        on_stage("assignment", {"links": len(chosen[-1].source), "gap": gap})
    links = Links.join(chosen)
    if len(chosen) > 1:
        # A bridge out of one stretch may claim a cell that the next has linked.
        order = np.argsort(-links.probability, kind="stable")
        links = links.take(order[np.unique(links.target[order], return_index=True)[1]])
    if constraints:
        links = impose(constraints, links)
    links, candidates = (
        links.take(link_keys(links.pairs).argsort()),
        Links.join(weighed) if keep_candidates else None,
    )
    return Lineage(links.source, links.target, links.probability, parameters, candidates)


def _stretches(counts: np.ndarray) -> list[range]:
    """Runs of frames that are fitted together: enough to learn from, and few enough to bound memory."""
    if len(counts) < 2:
        return []
    number = max(min(int(counts.sum()) // _STRETCH_CELLS + 1, len(counts) // _STRETCH_FRAMES), 1)
    cuts = [0]
    for cut in np.searchsorted(counts.cumsum(), np.arange(1, number) * counts.sum() / number).tolist():
        if cuts[-1] + _STRETCH_FRAMES // 2 <= cut <= len(counts) - _STRETCH_FRAMES // 2:
            cuts.append(cut)
    return [range(*ends) for ends in pairwise([*cuts, len(counts)])]


def _candidates(fit: Fit) -> Links:
    probability = (fit.origins.moved + fit.origins.daughter).clip(1e-9, 1 - 1e-7)
    # The model is never quite right, so its odds are taken with some doubt.
    odds = (probability / (1 - probability)) ** _CONFIDENCE
    return Links(fit.links.source, fit.links.target, (odds / (1 + odds)).round(6))


def _choose(fit: Fit) -> tuple[Links, float]:
    """The links with the fewest expected errors, and the solver's gap."""
    links, forks, timeline = _candidates(fit), fit.forks, fit.timeline
    worth = links.probability - _WORTH_LINKING
    one, other = worth[forks.first], worth[forks.second]
    both = np.where((one > 0) & (other > 0), one + other, 0)
    chosen, gap = assign(*as_graph(links.source, links.target, forks, worth, both, len(timeline)))
    flow = fit.context["wide_flow"] * timeline.interval[timeline.frame]
    expected = timeline.points + fit.jumps.outgoing + flow
    return repair(timeline, expected, links.take(chosen)), gap


def _from_cells(links: Links, row: np.ndarray, cells: range) -> Links:
    """Number the links' cells as the input does, and keep those that start at `cells`."""
    links = Links(row[links.source], row[links.target], links.probability)
    return links.take((links.source >= cells.start) & (links.source < cells.stop))
