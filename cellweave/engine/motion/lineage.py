"""Link a whole sequence: fit it a stretch at a time, then choose its links and divisions."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cellweave.engine.assignment import assign
from cellweave.engine.cells import Cells
from cellweave.engine.graph import Floats
from cellweave.engine.motion.fitting import Fit
from cellweave.engine.motion.options import as_graph, select
from cellweave.engine.motion.proposals import LONGEST_GAP
from cellweave.engine.motion.repair import Chosen, repair
from cellweave.engine.motion.timeline import Embeddings, Priors, Snapshot

_STRETCH_CELLS = 150_000
_STRETCH_FRAMES = 24
_MARGIN = LONGEST_GAP + 1
# A link that is as likely right as wrong costs nothing on average, and keeps a track whole.
_WORTH_LINKING = 0.45
_CONFIDENCE = 0.75


class Lineage(NamedTuple):
    """One entry a link, in order of source. Cells are numbered through all frames, in the order given."""

    source: np.ndarray
    target: np.ndarray
    probability: Floats
    parameters: list[dict[str, Any]]  # as fitted, for each stretch


def track(
    snapshots: Sequence[Snapshot],
    *,
    priors: Priors | None = None,
    embeddings: Embeddings | None = None,
    threads: int | None = None,
    watch: Callable[[list[range]], Iterable[range]] = iter,
) -> Lineage:
    """Link frames in order of time. A division is two links; a link may skip frames where a cell was missed.

    `priors(i, j, points)` gives where the points of frame i are expected in frame j, or None.
    `embeddings(i, j)` gives the (mean, log variance) of the cells of both. `watch` can show progress.
    """
    counts = np.array([len(snapshot.cells) for snapshot in snapshots], np.int64)
    start, filled = np.append(0, counts.cumsum()), counts.nonzero()[0].tolist()
    parts, parameters = [Chosen(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))], []
    for stretch in watch(_stretches(counts[filled])):
        index = filled[max(stretch.start - _MARGIN, 0) : stretch.stop + _MARGIN]
        fit = Fit(snapshots, index, priors, embeddings, threads)
        fit.run()
        source, target, probability = repair(fit.timeline, fit.jumps, _choose(fit))
        row = np.concatenate([tree.row + start[i] for tree, i in zip(fit.timeline.trees, index, strict=True)])
        own = (row[source] >= start[filled[stretch[0]]]) & (row[source] < start[filled[stretch[-1]] + 1])
        parts.append(Chosen(row[source[own]], row[target[own]], probability[own]))
        frames = [snapshots[filled[i]].time for i in (stretch[0], stretch[-1])]
        parameters.append({"frames": frames, **fit.describe()})
    links = Chosen(*map(np.concatenate, zip(*parts, strict=True)))
    if len(parameters) > 1:
        # A bridge out of one stretch may claim a cell that the next has linked.
        order = np.argsort(-links.probability, kind="stable")
        links = Chosen(*select(links, order[np.unique(links.target[order], return_index=True)[1]]))
    source, target, probability = select(links, np.argsort(links.source * start[-1] + links.target))
    return Lineage(source, target, probability, parameters)


def match_dividing(
    source: Cells, target: Cells, *, prior: Floats | None = None, threads: int | None = None
) -> Lineage:
    """Link one pair of frames, in which a source may have two targets. Cells are rows of the inputs."""

    def embeddings(*_: int) -> Any:
        return (source.embedding, source.log_variance), (target.embedding, target.log_variance)

    lineage = track(
        [Snapshot(source, 0), Snapshot(target, 1)],
        priors=lambda *_: prior,
        embeddings=None if source.embedding is None or target.embedding is None else embeddings,
        threads=threads,
    )
    return lineage._replace(target=lineage.target - len(source))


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


def _choose(fit: Fit) -> Chosen:
    """The links with the fewest expected errors."""
    links, forks = fit.links, fit.forks
    probability = (fit.origins.moved + fit.origins.daughter).clip(1e-9, 1 - 1e-7)
    worth = probability - _WORTH_LINKING
    both = np.where(
        np.minimum(worth[forks.first], worth[forks.second]) > 0, worth[forks.first] + worth[forks.second], 0
    )
    chosen = assign(*as_graph(links.source, links.target, forks, worth, both, len(fit.timeline))).chosen
    # The model is never quite right, so its odds are taken with some doubt.
    odds = (probability[chosen] / (1 - probability[chosen])) ** _CONFIDENCE
    return Chosen(links.source[chosen], links.target[chosen], (odds / (1 + odds)).round(6))
