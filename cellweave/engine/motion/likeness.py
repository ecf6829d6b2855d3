"""Embeddings as a cue: how unlike two cells are, and how much that is found to matter."""

from typing import NamedTuple

import numpy as np

from cellweave.engine.graph import Floats
from cellweave.engine.motion.timeline import Appearance, Embeddings, Timeline


class Unlikeness(NamedTuple):
    link: np.ndarray
    certainty: np.ndarray  # of each link's
    sisters: np.ndarray


class Contrast:
    """How an unlikeness differs between true pairs and their rivals: two t distributions of one width."""

    def __init__(self) -> None:
        self.true, self.rival, self.variance = 0.0, 0.0, 1.0

    def score(self, values: np.ndarray) -> np.ndarray:
        """The log ratio of the two. It never favours the less alike."""
        if self.true >= self.rival:
            return np.zeros_like(values)
        width, middle = 8 * self.variance, (self.true + self.rival) / 2
        reach = np.sqrt(width + (self.rival - middle) ** 2)
        values = values.clip(middle - reach, middle + reach)
        return 4.5 * np.log((width + (values - self.rival) ** 2) / (width + (values - self.true) ** 2))

    def fit_rivals(self, values: np.ndarray, truth: Floats) -> None:
        self.rival = float(values @ (1 - truth) / ((1 - truth).sum() + 1e-9))

    def fit_true(self, values: np.ndarray, truth: Floats) -> None:
        # As if two more true pairs had looked like rivals.
        self.true = float((values @ truth + 2 * self.rival) / (truth.sum() + 2))
        self.variance = float(((values - self.true) ** 2 @ truth + 1) / (truth.sum() + 1))


def compare_embeddings(
    timeline: Timeline,
    embeddings: Embeddings | None,
    source: np.ndarray,
    target: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> Unlikeness:
    """For links, and for the daughters at the ends of the links `first` and `second`."""
    found = Unlikeness(*(np.zeros(len(like), np.float32) for like in (source, source, first)))
    if embeddings is None:
        return found
    row = np.concatenate([tree.row for tree in timeline.trees])
    bounds = np.searchsorted(source, timeline.start)
    fork_bounds = np.searchsorted(first, bounds)
    for t in range(len(timeline.time) - 1):
        later = timeline.frame[target[bounds[t] : bounds[t + 1]]]
        for u in np.unique(later).tolist():
            before, after = embeddings(timeline.index[t], timeline.index[u])
            links = (later == u).nonzero()[0] + bounds[t]
            found.link[links], found.certainty[links] = _compare(
                before, row[source[links]], after, row[target[links]]
            )
            if u == t + 1:
                forks = slice(*fork_bounds[t : t + 2])
                found.sisters[forks] = _compare(
                    after, row[target[first[forks]]], after, row[target[second[forks]]]
                )[0]
    found.certainty[:] = np.exp(np.minimum(found.certainty - np.median(found.certainty), 0))
    return found


def _compare(a: Appearance, rows: np.ndarray, b: Appearance, other_rows: np.ndarray) -> tuple[Floats, Floats]:
    """The log of the mean squared difference, and the log of the weight that the variances give it."""
    difference = (a[0][rows].astype(np.float64) - b[0][other_rows]) ** 2
    if a[1] is None or b[1] is None:
        return np.log(difference.mean(axis=1) + 1e-12), np.zeros(len(rows))
    one, other = (
        np.atleast_2d(log_variance[chosen].T).T.astype(np.float64).clip(-60, 60)
        for log_variance, chosen in ((a[1], rows), (b[1], other_rows))
    )
    unlikeness = np.log((difference / (np.exp(one) + np.exp(other))).mean(axis=1) + 1e-6)
    return unlikeness, -(one.mean(axis=1) + other.mean(axis=1)) / 2
