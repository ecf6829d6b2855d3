"""Weigh each link again by what its two cells do in the sections before and after."""

from dataclasses import replace

import numpy as np

from cellweave.engine.fit import WORTH_LINKING
from cellweave.engine.links import Match
from cellweave.engine.propose.gaps import Span

# As many cells' worth say that the sections around tell nothing.
_PRIOR = 30.0


def in_context(counts: list[int], pairs: dict[Span, Match]) -> dict[Span, Match]:
    """`pairs` are the links of neighbouring sections. Those that become unlikely are dropped.

    In thick sections a cell that was seen before is likely to end. In thin ones it is likely to go on, as it
    is no false outline. The odds are counted in each section, and hold backwards too.
    """
    linked = [np.zeros((2, count)) for count in counts]  # the chance of a link in, and of a link out
    for (first, second), found in pairs.items():
        linked[first][1, found.source] = linked[second][0, found.target] = found.probability

    def log_odds(known: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """Of `asked` given `known`, against `asked` alone."""
        usual = (asked.sum() + 1) / (len(asked) + 2)
        seen, unseen = ((w @ asked + _PRIOR * usual) / (w.sum() + _PRIOR) for w in (known, 1 - known))
        share = known * seen + (1 - known) * unseen
        shift = np.log(share / (1 - share) * (1 - usual) / usual)
        # In thin sections a link is not held against a cell that was missed beside it, as that is common.
        return shift.clip(0) if seen > unseen else shift

    def weighed(span: Span, found: Match) -> Match:
        shift = log_odds(*linked[span[0]])[found.source] + log_odds(*linked[span[1]][::-1])[found.target]
        confidence = found.parameters.get("confidence") or 1.0
        given = found.probability / confidence
        given = given / (given + (1 - given) * np.exp(-shift))
        kept = given > WORTH_LINKING
        return replace(
            found, source=found.source[kept], target=found.target[kept], probability=confidence * given[kept]
        )

    return {span: weighed(span, found) for span, found in pairs.items()}
