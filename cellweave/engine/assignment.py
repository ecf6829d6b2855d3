"""Choose the links with the highest total score. A cell left without a partner scores 0."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cellweave.engine._solver import best_matching
from cellweave.engine.graph import Candidates


class Assignment(NamedTuple):
    chosen: NDArray[np.bool_]  # one a candidate
    gap: float  # no assignment scores more than this above the chosen one


def assign(candidates: Candidates) -> Assignment:
    """The best one-to-one choice among `candidates`. Those that score 0 or less are never chosen."""
    start, target, score, target_count = candidates
    if len(score) and not score.max() < np.inf:
        raise ValueError("scores must not be NaN or +inf")
    held = best_matching(start, target, score, target_count)
    chosen = np.zeros(len(target) + 1, np.bool_)
    chosen[held] = True
    return Assignment(chosen[:-1], 0.0)
