"""The compiled core: arrays in, arrays out.

`Cells` and `match` are the public interface. The single stages, in the modules below, can be called
and timed alone, and are free to change.
"""

from cellweave.engine.cells import Cells
from cellweave.engine.matching import Links, Match, match

__all__ = ["Cells", "Links", "Match", "match"]
