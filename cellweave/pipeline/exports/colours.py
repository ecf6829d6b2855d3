"""One colour a lineage, the same in every export."""

import numpy as np
from skimage.color import hsv2rgb

_GOLDEN = 0.6180339887498949  # steps of this round the hues keep neighbouring ids far apart


def lineage_colours(lineage: np.ndarray) -> np.ndarray:
    """(n, 3) bytes."""
    hsv = np.column_stack([lineage * _GOLDEN % 1, np.full(len(lineage), 0.8), np.ones(len(lineage))])
    return np.rint(255 * hsv2rgb(hsv)).astype(np.uint8)
