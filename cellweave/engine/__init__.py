"""The compiled core: arrays in, arrays out.

The names here are the public interface. The single stages, in the modules below, can be called and timed
alone, and are free to change.
"""

from cellweave.engine.cells import Cells
from cellweave.engine.graph import Beliefs, Cue, Graph, Scores
from cellweave.engine.links import Links, Match
from cellweave.engine.matching import link, match
from cellweave.engine.propose.overlap import Overlaps
from cellweave.engine.solve.assignment import assign
from cellweave.engine.solve.messages import propagate
from cellweave.engine.solve.problem import Candidates, Divisions

__all__ = [
    "Beliefs",
    "Candidates",
    "Cells",
    "Cue",
    "Divisions",
    "Graph",
    "Links",
    "Match",
    "Overlaps",
    "Scores",
    "assign",
    "link",
    "match",
    "propagate",
]
