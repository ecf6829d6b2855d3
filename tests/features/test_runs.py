import numpy as np
import pytest

from cellweave.features.runs import overlaps


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_overlaps(rng):
    labels = np.array([3, 9, 2**40])
    first, second = (
        np.append(0, labels)[rng.integers(0, 4, (3, 6, 5)).repeat(k, 2)[..., :5]] for k in (2, 3)
    )
    shared = {
        (i, j): ((first == a) & (second == b)).sum()
        for i, a in enumerate(labels)
        for j, b in enumerate(labels)
    }
    rows, columns, pixels = overlaps(first, second, labels, labels)
    assert dict(zip(zip(rows, columns, strict=True), pixels, strict=True)) == {
        k: n for k, n in shared.items() if n
    }
