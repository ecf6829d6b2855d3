import numpy as np

from cellweave.engine.arrays import sum_by


def test_a_sum_by_group_counts_repeats_and_keeps_empty_groups():
    rng = np.random.default_rng(0)
    group, values = rng.integers(0, 9, 50).astype(np.int32), rng.random(50)
    np.testing.assert_allclose(sum_by(group, values, 12), [values[group == k].sum() for k in range(12)])
