"""Which regions of two label images share pixels, and how many."""

import numpy as np


def overlaps(
    first: np.ndarray, second: np.ndarray, first_labels: np.ndarray, second_labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows in the two sorted lists of labels, and the pixels that each such pair shares.

    The masks have one shape. Work is done on runs of pixels, of which there are far fewer.
    """
    first, second = first.ravel(), second.ravel()
    changes = np.ones(len(first) + 1, np.bool_)
    np.not_equal(first[1:], first[:-1], out=changes[1:-1])
    changes[1:-1] |= second[1:] != second[:-1]
    bounds = changes.nonzero()[0]
    a, b = first[bounds[:-1]], second[bounds[:-1]]
    shared = ((a != 0) & (b != 0)).nonzero()[0]
    rows = np.searchsorted(first_labels, a[shared].astype(np.int64))
    other_rows = np.searchsorted(second_labels, b[shared].astype(np.int64))
    width = max(len(second_labels), 1)
    pairs, pair = np.unique(rows * width + other_rows, return_inverse=True)
    return pairs // width, pairs % width, np.bincount(pair, bounds[shared + 1] - bounds[shared])
