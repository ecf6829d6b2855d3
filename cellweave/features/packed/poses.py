"""Find how one mask lies on another from the cells' shapes, where their centroids do not tell."""

from itertools import product

import numpy as np

from cellweave.features.packed.footprints import Footprints, score_poses

_CELLS, _POINTS = 200, 32
_COARSE_CELLS, _COARSE_POINTS = 32, 12
_TURNS = 48
_SHIFTS = np.linspace(-0.4, 0.4, 5)  # in the section's radius
_FINALISTS = 12
_CHANCE_POSES = 96


class PoseScorer:
    """A pose is a 2 x 3 matrix from the source's pixels to the target's."""

    def __init__(self, source: Footprints, target: Footprints) -> None:
        self._source, self._target = source, target
        self._largest = np.argsort(-source.area, kind="stable")
        self._from, self._to = (np.average(side.centroid, 0, side.area) for side in (source, target))
        distances = ((source.points[:, :_POINTS] - self._from) ** 2).sum(axis=2).mean(axis=1)
        self._radius = np.sqrt(np.average(distances, weights=source.area)) + 1
        turn = np.arange(_CHANCE_POSES) * (2 * np.pi / _CHANCE_POSES)
        shifts = 0.3 * np.column_stack([np.cos(37 * turn), np.sin(29 * turn)])
        chance = self.score(self._poses(turn, np.resize([1, -1], len(turn)), shifts))
        self._chance, self._spread = (
            np.median(chance),
            max(np.subtract(*np.percentile(chance, [84, 16])) / 2, 0.01),
        )

    def score(self, poses: np.ndarray, cells: int = _CELLS, points: int = _POINTS) -> np.ndarray:
        # The largest cells are the last to lose their partners as a pose goes astray.
        rows, out = self._largest[:cells], np.empty(len(poses))
        sample = np.ascontiguousarray(self._source.points[rows, :points])
        score_poses(poses, sample, self._source.area[rows], self._target.raster, self._target.area, out)
        return out

    def surprise(self, pose: np.ndarray) -> float:
        """How many standard deviations better than an arbitrary one a pose is."""
        return float((self.score(np.ascontiguousarray(pose[None]))[0] - self._chance) / self._spread)

    def search(self) -> np.ndarray:
        """The best pose near any turn, mirrored or not, that lays the two sections roughly on one another."""
        grid = np.array(list(product(np.arange(_TURNS) * (2 * np.pi / _TURNS), (1, -1), _SHIFTS, _SHIFTS)))
        poses = self._poses(grid[:, 0], grid[:, 1], grid[:, 2:])
        scores = self.score(poses, _COARSE_CELLS, _COARSE_POINTS)
        poses = poses[np.argsort(-scores, kind="stable")[:_FINALISTS]]
        for step, kept in ((0.08, 6), (0.04, 3), (0.02, 1), (0.01, 1)):
            poses = self._climb(poses, step)[:kept]
        return poses[0]

    def _poses(self, turn: np.ndarray, side: np.ndarray, shift: np.ndarray) -> np.ndarray:
        cos, sin = np.cos(turn), np.sin(turn)
        linear = np.stack([cos, -sin * side, sin, cos * side], axis=1).reshape(-1, 2, 2)
        return np.dstack([linear, self._to + self._radius * shift - linear @ self._from])

    def _climb(self, poses: np.ndarray, step: float) -> np.ndarray:
        """Shift, turn, scale and shear each pose for as long as that helps. The best comes first."""
        linear = np.array([[0, -1, 1, 0], [1, 0, 0, 1], [0.5, 0, 0, -0.5], [0, 0.5, 0.5, 0]]).reshape(
            -1, 2, 2
        )
        moves = np.zeros((6, 2, 3))
        moves[:4] = np.dstack([linear, -linear @ self._to])
        moves[4:, :, 2] = self._radius * np.eye(2)
        moves = np.eye(2, 3) + step * np.concatenate([moves[:1] * 0, moves, -moves])
        for _ in range(5):
            tried = moves[:, :, :2] @ poses[:, None] + moves * [0, 0, 1]
            scores = self.score(tried.reshape(-1, 2, 3), 2 * _COARSE_CELLS, 2 * _COARSE_POINTS).reshape(
                len(poses), -1
            )
            poses = tried[np.arange(len(poses)), scores.argmax(axis=1)]
        return poses[np.argsort(-scores.max(axis=1), kind="stable")]
