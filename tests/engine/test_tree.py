import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from cellweave.engine.tree import AFTER, BEGIN, END, build_tree, nearest, neighbours


@st.composite
def clouds(draw):
    """Scattered, clustered or on a coarse grid, where many points tie or coincide."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    points = rng.random((draw(st.integers(1, 150)), draw(st.sampled_from([2, 3]))))
    return draw(st.sampled_from([points, points**12, np.rint(points * 3)]))


def slow_distances(distances, count):
    padded = np.pad(distances, [(0, 0), (0, count)], constant_values=np.inf)
    return np.sort(padded, axis=1)[:, :count]


@given(clouds(), st.integers(1, 14))
def test_neighbours_equal_a_full_search(points, count):
    tree = build_tree(points)
    distances = cdist(tree.points, tree.points, "sqeuclidean")
    np.fill_diagonal(distances, np.inf)
    found = neighbours(tree, count)
    np.testing.assert_allclose(found.squared_distance, slow_distances(distances, count))
    listed = np.where(found.cell < 0, np.inf, np.take_along_axis(distances, found.cell, axis=1))
    np.testing.assert_allclose(listed, found.squared_distance)


@given(clouds(), st.sampled_from([0.21, np.inf]))
def test_nearest_equals_a_full_search(points, radius):
    queries = np.random.default_rng(0).normal(0.5, 1, (40, points.shape[1]))
    distances = cdist(queries, points, "sqeuclidean")
    found = nearest(build_tree(points), queries, 3, radius=radius)
    expected = slow_distances(np.where(distances < radius**2, distances, np.inf), 3)
    np.testing.assert_allclose(found.squared_distance, expected)


@given(clouds())
def test_boxes_hold_their_points_and_the_order_is_canonical(points):
    tree = build_tree(points)
    np.testing.assert_array_equal(tree.points, points[tree.row])
    np.testing.assert_array_equal(tree.points, build_tree(points[::-1]).points)
    assert tree.nodes[0, AFTER] == len(tree.nodes)
    for node, low, high in zip(tree.nodes, tree.low, tree.high, strict=True):
        inside = tree.points[node[BEGIN] : node[END]]
        np.testing.assert_array_equal([low, high], [inside.min(axis=0), inside.max(axis=0)])
