"""Leave the cells along the image's edge out of a score."""

import numpy as np

from cellweave.errors import InputError
from cellweave.evaluation.truth import Truth


def without_border(
    truth: Truth, source: np.ndarray, target: np.ndarray
) -> tuple[Truth, np.ndarray, np.ndarray]:
    """The truth and the result's links, less the cells of each that do not reach past the border.

    A cell that matches a true one stays or goes with it.
    """
    true_kept, kept = truth.inside, truth.result_inside.copy()
    kept[truth.found[~true_kept & (truth.found >= 0)]] = False
    kept[truth.found[true_kept & (truth.found >= 0)]] = True
    if not true_kept.any() or not kept.any():
        raise InputError("the border leaves no cells to score")
    true_row, row = np.cumsum(true_kept) - 1, np.append(np.cumsum(kept) - 1, -1)
    true_links, links = true_kept[truth.source] & true_kept[truth.target], kept[source] & kept[target]
    inner = truth._replace(
        time=truth.time[true_kept],
        source=true_row[truth.source[true_links]],
        target=true_row[truth.target[true_links]],
        found=row[truth.found[true_kept]],
        result_time=truth.result_time[kept],
        future_known=truth.future_known[true_kept],
        past_known=truth.past_known[true_kept],
    )
    return inner, row[source[links]], row[target[links]]
