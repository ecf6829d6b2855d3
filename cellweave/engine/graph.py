"""The matching problem as flat arrays: what candidate builders give the messages and the solver.

A score is a log-likelihood ratio against leaving all of the cells concerned without a partner.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.signedinteger]  # int32 wherever a kernel reads them
Floats = NDArray[np.float64]


class Candidates(NamedTuple):
    """Possible links, grouped by source cell: those of cell i are `start[i]:start[i + 1]`."""

    start: Indices
    target: Indices
    score: Floats
    target_count: int

    @property
    def source(self) -> Indices:
        return np.repeat(np.arange(len(self.start) - 1, dtype=np.int32), np.diff(self.start))


class Divisions(NamedTuple):
    """Possible divisions, grouped by mother: those of cell i are `start[i]:start[i + 1]`.

    `first` and `second` index two of the mother's candidates. `score` stands in place of both of theirs.
    """

    start: Indices
    first: Indices
    second: Indices
    score: Floats

    @classmethod
    def none(cls, source_count: int) -> "Divisions":
        empty = np.empty(0, np.int32)
        return cls(np.zeros(source_count + 1, np.int32), empty, empty, np.empty(0))


class Factors(NamedTuple):
    """Triplet factors: the combinations that fit triplet t are `start[t]:start[t + 1]`.

    Each row of `links` holds three candidates, one for each corner. Choosing all three multiplies
    the likelihood by `1 + gain`. Every other combination is neutral, so a missing neighbour does no harm.
    """

    start: Indices
    links: Indices
    gain: Floats

    @classmethod
    def none(cls) -> "Factors":
        return cls(np.zeros(1, np.int32), np.empty((0, 3), np.int32), np.empty(0))


class Beliefs(NamedTuple):
    """What message passing concludes."""

    link_probability: Floats  # one a candidate; a link that is half of a division counts
    division_probability: Floats  # one a possible division
    support: Floats  # one a candidate: the triplets' messages, to be added to its score
    rounds: int
    change: float  # the largest change of a probability in the last round
