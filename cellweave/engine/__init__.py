"""The compiled core: arrays in, arrays out.

`Cells` and `match` are the public interface. The single stages, in the modules below, can be called
and timed alone, and are free to change.
"""

from cellweave.engine.cells import Cells
from cellweave.engine.links import Links, Match
from cellweave.engine.matching import match

__all__ = ["Cells", "Links", "Match", "match"]
