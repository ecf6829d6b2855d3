"""Embeddings as a guide to alignment: they weigh seeds and growth where positions alone are too weak."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from cellweave.engine.arrays import Floats, Indices, sample
from cellweave.engine.propose.alignment.model import LOOSE, Model
from cellweave.engine.propose.alignment.pair import Guide, Pair, Section
from cellweave.engine.propose.alignment.search import align, attempts
from cellweave.engine.propose.alignment.seeds import Constellations, Seeds
from cellweave.engine.propose.alignment.state import Alignment
from cellweave.engine.propose.alignment.triangles import congruent
from cellweave.engine.tree import neighbours

_ALIGNED = 0.75  # the share of anchored cells beyond which a second search has little to find
_FEWEST_GUIDED, _AROUND = 20, 16
_UNLIKE = 0.2  # the share of partners that a guide allows to look like strangers
_STRANGERS, _SEED_CELLS, _LOOKALIKES = 256, 240, 6


def realign(alignment: Alignment, ours: Floats, theirs: Floats, trusted: bool) -> Alignment:
    """Where geometry alone has left many cells unexplained, search again with the embeddings as a guide."""
    pair, anchors = alignment.pair, alignment.anchored()
    fewest = min(len(ours), len(theirs))
    if fewest < _FEWEST_GUIDED or len(anchors) > _ALIGNED * fewest:
        return alignment
    ours, theirs = _distinctive(pair.source, ours), _distinctive(pair.target, theirs)
    guided = _guided(pair, ours, theirs, anchors, alignment.maps.partner[anchors])
    if guided is None:
        return alignment
    seeds = chain(_alike_seeds(guided), attempts(guided, alignment.threads, trusted))
    other = align(guided, seeds, alignment.threads)
    if len(other.anchored()) <= 1.05 * len(anchors) + 10:
        return alignment
    # The shortlists are made again by geometry alone, as the embedding cue adds their evidence.
    other.pair = pair._replace(neighbours=other.pair.neighbours)
    other.lists.noise[:] = 0
    other.review()
    return other


def _distinctive(section: Section, embedding: Floats) -> Floats:
    """How each cell differs from its neighbours. A stain's gradient would make unrelated regions match."""
    around = neighbours(section.tree, _AROUND).cell
    return embedding - sum(embedding[column] for column in around.T) / _AROUND


def _guided(pair: Pair, ours: Floats, theirs: Floats, source: Indices, target: Indices) -> Pair | None:
    """The pair with a likelihood ratio that favours each cell's lookalikes, and averages 1 over strangers.

    How alike they must be follows from the links `source` to `target`. None if those are not alike.
    """
    strangers = theirs[sample(len(theirs), _STRANGERS)]
    share = 0.06
    if len(source) >= _FEWEST_GUIDED:
        rows = sample(len(source), 1000)
        own = ((ours[source[rows]] - theirs[target[rows]]) ** 2).sum(axis=1)
        ranks = (_squared_distances(ours[source[rows]], strangers) < own[:, None]).mean(axis=1)
        share = max(float(np.quantile(ranks, 0.6)), 0.02)
        if share > 0.35:
            return None
    alike = np.full((len(ours), 3), _UNLIKE)
    for begin in range(0, len(alike), _STRANGERS * 16):
        rows = slice(begin, begin + _STRANGERS * 16)
        distance = _squared_distances(ours[rows], strangers)
        alike[rows, 0] = 1 / (np.quantile(distance, share, axis=1) + 1e-6 * distance.mean() + 1e-150)
        alike[rows, 2] = (1 - _UNLIKE) / (1 / (1 + (distance * alike[rows, :1]) ** 4)).mean(axis=1)
    # An embedding usually holds the size, which must not count twice.
    first, second = (side._replace(radius=np.zeros_like(side.radius)) for side in (pair.source, pair.target))
    return pair._replace(source=first, target=second, guide=Guide(ours, theirs, alike))


def _squared_distances(ours: Floats, theirs: Floats) -> Floats:
    ours, theirs = ours - theirs[0], theirs - theirs[0]
    return ((ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T).clip(0)


def _alike_seeds(pair: Pair) -> Iterator[tuple[Model, Seeds]]:
    """Try each of a few cells' constellations on those of its closest lookalikes."""
    guide = pair.guide
    cells = np.arange(len(guide.source))[sample(len(guide.source), _SEED_CELLS)]
    for group in np.array_split(cells, len(cells) // 8):
        distance = _squared_distances(guide.source[group], guide.target)
        targets = np.unique(distance.argpartition(_LOOKALIKES, axis=1)[:, :_LOOKALIKES]).astype(np.int32)
        ours, theirs = Constellations.of_source(pair, group), Constellations.of(pair.target, targets)
        yield LOOSE, congruent(pair, LOOSE, ours, theirs)
