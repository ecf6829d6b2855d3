"""The Cell Tracking Challenge's measures, by py-ctcmetrics.

The library compares every cell of a frame with every cell of the next, at a byte a pair. Its counts add up
over lineages that no link or match joins, so it is given a few hundred of those at a time.
"""

from collections import Counter
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cellweave.evaluation.truth import Truth
from cellweave.pipeline.graph.forest import unbroken_tracks

BATCH_CELLS, MOST_CELLS = 500, 30_000  # in one frame


def challenge_scores(truth: Truth, source: np.ndarray, target: np.ndarray) -> dict[str, Any]:
    """`source` and `target` are the result's links."""
    from ctc_metrics.metrics import det, lnk, tra

    # True cells and then the result's, as one list of nodes.
    count, matched = len(truth.time), np.flatnonzero(truth.found >= 0)
    time = np.concatenate([truth.time, truth.result_time])
    links = np.hstack([[truth.source, truth.target], [source + count, target + count]])
    partner = np.append(np.where(truth.found < 0, -1, truth.found + count), np.full(len(time) - count, -1))
    batch = _batches(time, count, np.hstack([links, [matched, partner[matched]]]))
    crowded = np.unique(batch * (time.max() + 1) + time, return_counts=True)[1].max() > 2 * MOST_CELLS
    # The Challenge's graphs have no merges.
    if crowded or len(np.unique(truth.target)) < len(truth.target):
        return dict.fromkeys(("TRA", "DET", "LNK"))
    counts: Counter[str] = Counter()
    link_groups = _groups(batch[links[0]], batch.max() + 1)
    for nodes, own in zip(_groups(batch, batch.max() + 1), link_groups, strict=True):
        local = np.where(partner[nodes] < 0, -1, nodes.searchsorted(partner[nodes]))
        counts.update(
            _count(time[nodes], nodes.searchsorted(count), nodes.searchsorted(links[:, own]), local)
        )
    return {
        "TRA": tra(**counts)[0],
        "DET": det(**counts),
        "LNK": lnk(**counts) if len(truth.source) else None,
    }


def _batches(time: np.ndarray, count: int, edges: np.ndarray) -> np.ndarray:
    """Each node's batch, numbered without gaps. Every batch has both true cells and the result's."""
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), (len(time), len(time)))
    batch = connected_components(graph, directed=False)[1] % (
        np.bincount(time).max() // (2 * BATCH_CELLS) + 1
    )
    whole = np.intersect1d(batch[:count], batch[count:])
    return np.where(np.isin(batch, whole), whole.searchsorted(batch), 0)


def _groups(group: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(group.argsort(kind="stable"), np.bincount(group, minlength=count).cumsum()[:-1])


def _count(time: np.ndarray, count: Any, links: np.ndarray, partner: np.ndarray) -> dict[str, int]:
    """The corrections that turn the nodes from `count` on into the first `count`."""
    from ctc_metrics.utils.representations import count_acyclic_graph_correction_operations

    true, matched = links[0] < count, np.flatnonzero(partner >= 0)
    true_ids, true_table = unbroken_tracks(time[:count], *links[:, true])
    ids, table = unbroken_tracks(time[count:], *(links[:, ~true] - count))

    def by_frame(values: np.ndarray, when: np.ndarray) -> list[np.ndarray]:
        return np.split(values, np.searchsorted(when, np.arange(1, time.max() + 1)))

    return count_acyclic_graph_correction_operations(
        true_table,
        table,
        # The library takes each frame's labels to be sorted.
        [np.sort(own) for own in by_frame(true_ids, time[:count])],
        [np.sort(own) for own in by_frame(ids, time[count:])],
        by_frame(true_ids[matched], time[matched]),
        by_frame(ids[partner[matched] - count], time[matched]),
    )
