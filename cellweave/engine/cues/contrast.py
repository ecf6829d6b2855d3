"""What distances between two cells say about a link, learnt from partners against strangers.

The cues that compare embeddings and columns both rest on this.
"""

from collections.abc import Callable, Sequence

import numpy as np

from cellweave.engine.arrays import Floats, Indices, sample, squared_length
from cellweave.engine.cues.trait import Trait
from cellweave.engine.graph import Stack
from cellweave.engine.regression import SAMPLE, Logistic

# For sources and targets: groups of terms, each (terms, pairs), and NaN where nothing is known.
Distances = Callable[[Indices, Indices], list[Floats]]

# In log likelihood. A few more coefficients gain so much on noise less than once in a hundred fits.
_CHANCE_GAIN = 6.0
# The share of partners that look like strangers. Links found by geometry understate it.
_SURPRISE = 0.03
# A sample of a thousand cannot vouch for a higher log ratio.
_HIGHEST_SCORE = 7.0
# Enough for Newton's method to converge from zero.
_STEPS = 8


class Contrast:
    """Two logistic regressions, on the traits alone and with the distances too.

    The score is their difference, so that no evidence counts twice. A group of terms that does no better
    than chance is left out.
    """

    def __init__(self, distances: Distances, traits: Sequence[Trait]) -> None:
        self._distances, self._traits = distances, traits
        self._groups: list[int] = []
        self.gain = 0.0  # in log likelihood, for each partner

    def fit(self, cells: Stack, source: Indices, target: Indices, probability: Floats) -> None:
        likely = (probability > 0.5).nonzero()[0]
        source, target = source[likely], target[likely]
        # The next links in tree order are close by, so these strangers share the local staining.
        others = np.roll(target, 2)
        fair = ((cells.frame[others] == cells.frame[target]) & (others != target)).nonzero()[0]
        fair, self._groups, self.gain = fair[sample(len(fair), SAMPLE)], [], 0.0
        if not len(fair):
            return
        source, target = np.tile(source[fair], 2), np.append(target[fair], others[fair])
        known, groups = self._known(source, target), self._distances(source, target)
        self._scales = [_scale(terms) for terms in (known, *groups)]
        partner = np.repeat([1.0, 0.0], len(fair))

        def regress(used: list[int]) -> tuple[Logistic, float]:
            design = self._design(known, groups, used)
            model = Logistic(dict.fromkeys(map(str, range(len(design))), 0.0), 1.0, 1.0)
            return model, model.fit(design, partner, 1 - partner, _STEPS)

        self._without, least = regress([])
        self._groups = [k for k in range(len(groups)) if regress([k])[1] > least + _CHANCE_GAIN]
        if self._groups:
            self._with, most = regress(self._groups)
            self._trust, self.gain = max(1 - _CHANCE_GAIN / (most - least), 0.0), (most - least) / len(fair)

    def score(self, source: Indices, target: Indices) -> Floats:
        """The log-likelihood ratio of partners against strangers."""
        if not self._groups or not len(source):
            return np.zeros(len(source))
        known, groups = self._known(source, target), self._distances(source, target)
        design = self._design(known, groups, self._groups)
        difference = self._with(design) - self._without(design[: len(self._without.names)])
        difference *= np.any([~np.isnan(groups[k][0]) for k in self._groups], axis=0)
        return np.log1p((1 - _SURPRISE) * np.expm1(np.minimum(self._trust * difference, _HIGHEST_SCORE)))

    def _known(self, source: Indices, target: Indices) -> Floats:
        """How far apart the cells are in the traits, which count already."""
        mismatch = np.full(len(source), 0.01)
        for trait in self._traits:
            mismatch += squared_length(trait.values[source] - trait.values[target]) / trait.spread**2
        return with_square(np.log(mismatch))

    def _design(self, known: Floats, groups: list[Floats], used: list[int]) -> Floats:
        """Each group is standardised, and has a constant of its own. Both are zero where it is unknown."""
        parts = []
        for k in (-1, *used):
            terms, (centre, spread) = groups[k] if k >= 0 else known, self._scales[k + 1]
            parts += [~np.isnan(terms[:1]), np.nan_to_num((terms - centre) / spread).clip(-4, 4)]
        return np.concatenate(parts, dtype=np.float32)


def with_square(distance: Floats) -> Floats:
    """Two terms, so that the score may level off among the closest pairs."""
    return np.array([distance, np.exp(distance / 2)])


def _scale(terms: Floats) -> tuple[Floats, Floats]:
    known = terms[:, ~np.isnan(terms[0])]
    known = known if known.size else np.zeros((len(terms), 1))
    return known.mean(axis=1, keepdims=True), known.std(axis=1, keepdims=True) + 1e-6
