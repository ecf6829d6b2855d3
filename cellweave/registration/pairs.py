"""One frame onto its target: find the pose, judge it against chance, and refine it from coarse to fine."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cellweave.registration.colours import Details, shared_colours
from cellweave.registration.interior import Interior, is_round, only_outlines_match
from cellweave.registration.job import NO_MATCH, NO_TURN
from cellweave.registration.pose import search, significance
from cellweave.registration.pyramid import Pyramid, level_under
from cellweave.registration.refine import refine, weigh
from cellweave.registration.warp import Warp

# Unrelated images reach a significance of about 7, because the best of many poses is taken.
_SIGNIFICANT = 8
_BEYOND_DOUBT = 10
_NEARLY = 0.85
_CLEARLY = 1.1  # a ratio of significances
_OTHER_TURN, _SAME_TURN = 0.2, 0.1  # in radians
_EXPECTED = 4  # the significance that confirms the one pose that was expected
_STRAINED = 0.02  # of the image's side
_DECISIVE = 1.5  # a ratio of significances inside an object
_THUMBNAIL_SIDE = 140
_LARGEST_SIDE = 4096
_MOST_TIMES_LARGER = 4
_PART = 5  # a ratio of areas
_PART_SIDE, _SEARCHED_SIDE = 80, 1400
_POSE_STIFFNESS = 30
_WORTH_REFINING = 0.25
_ROUNDS = 8


class Pose(NamedTuple):
    warp: Warp
    significance: float
    correlation: float
    target: Details  # what was compared: of colour images, the mixes that agree best
    moving: Pyramid
    needed: float = _SIGNIFICANT
    symmetric: bool = False  # whether the significance is as high at another turn

    @property
    def convincing(self) -> bool:
        return self.significance > self.needed

    @property
    def problem(self) -> str:
        return "" if self.convincing else NO_TURN if self.symmetric else NO_MATCH

    def looked_into(self) -> "Pose":
        """The pose, unconvincing if it lays two different objects with one outline on one another."""
        level = levels(self.warp.shape)[:2][-1]
        hollow = self.convincing and only_outlines_match(self.target(level), self.moving, self.warp, level)
        return self._replace(needed=np.inf) if hollow else self


def _coarsest(shape: tuple[int, ...]) -> int:
    return int(np.log2(min(shape) / 8))


def levels(shape: tuple[int, ...]) -> range:
    """The levels at which a reference of this shape is compared, coarsest first."""
    coarsest = min(level_under(shape, _THUMBNAIL_SIDE), _coarsest(shape))
    return range(coarsest, min(level_under(shape, _LARGEST_SIDE), coarsest) - 1, -1)


def judge(warp: Warp, targets: Sequence[Details], channels: Sequence[Pyramid]) -> Pose:
    """Fit the two coarsest levels, too stiffly to imitate a match, and measure the agreement.

    `targets` and `channels` are each a grey image, followed by its colours if it has any.
    """
    first, target, moving = levels(warp.shape)[:2], targets[0], channels[0]
    if len(targets) + len(channels) > 2:
        warp = refine(warp, [target(first[0])], moving, first[0], 6, _POSE_STIFFNESS)
        target, moving = shared_colours(warp, targets, channels, first[0])
    for level in first:
        warp = refine(warp, [target(level)], moving, level, 6, _POSE_STIFFNESS)
    return Pose(warp, *_agreement(target(first[-1]), warp.pull(moving, first[-1])), target, moving)


def _agreement(fixed: np.ndarray, pulled: np.ndarray) -> tuple[float, float]:
    """The significance and the correlation of two details."""
    correlation = weigh(fixed, pulled).correlation
    # Fisher's transform: small or plain images have few independent parts, but can agree almost perfectly.
    close = np.clip(abs(correlation), 0.01, 0.98)
    return abs(significance(fixed, pulled)) * np.arctanh(close) / close, correlation


def _attempts(shape: tuple[int, ...], moving: Pyramid) -> Iterator[tuple[int, float]]:
    """(level, scale) to search at, most likely first. The unlikely ones get smaller thumbnails."""
    level = levels(shape)[0]
    small = max(level, min(level_under(shape, 0.7 * _THUMBNAIL_SIDE), _coarsest(shape)))
    by_size = float(np.sqrt(np.prod(moving.shape) / np.prod(shape)))
    likely = [(level, 1.0), *([(level, by_size)] if abs(np.log(by_size)) > 0.1 else [])]
    for at, scale in [*likely, *((small, 2 ** (quarter / 4)) for quarter in (1, -1, 2, -2, 3, -3, 4, -4))]:
        if max(moving.shape) / scale <= _MOST_TIMES_LARGER * max(shape):
            yield at, scale


def is_part(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether an image of `shape` is so much the smaller that it can show only a part of the other."""
    return bool(np.prod(other) > _PART * np.prod(shape))


def _candidates(shape: tuple[int, ...], target: Details, moving: Pyramid) -> Iterator[np.ndarray]:
    """Batches of matrices from the reference to the frame, most likely first."""
    if is_part(shape, moving.shape):
        # The small image is the one to turn, and the large one is searched for it.
        level = max(
            min(level_under(shape, _PART_SIDE), _coarsest(shape)), level_under(moving.shape, _SEARCHED_SIDE)
        )
        if level <= _coarsest(shape):
            found = search(moving.detail(level), level, _Given(shape, target), 1.0)
            yield np.array([np.linalg.inv(np.vstack([matrix, (0, 0, 1)]))[:2] for matrix in found])
    for level, scale in _attempts(shape, moving):
        yield search(target(level), level, moving, scale)


class _Given(Pyramid):
    def __init__(self, shape: tuple[int, ...], details: Details) -> None:
        self.shape, self._given = shape, details

    def detail(self, level: int) -> np.ndarray:
        return self._given(level)


def _apart(first: Warp, second: Warp) -> float:
    """About the angle between two warps, in radians."""
    ours, theirs = first.balanced().matrix[:, :2], second.balanced().matrix[:, :2]
    return float(abs(ours - theirs).max() / np.sqrt(abs(np.linalg.det(ours))))


def _strain(warp: Warp) -> float:
    """How far the warp is from a turn, shift and change of scale, as a share of the image's side."""
    longer, shorter = np.linalg.svdvals((warp := warp.balanced()).matrix[:, :2])
    return float(np.log(longer / shorter) / 4 + warp.coefficients.std() / max(warp.shape))


def _ties(best: Pose, judged: list[Pose]) -> list[Pose]:
    """The poses that fit about as well as `best`, less those that do so only by straining."""
    # The significance stops growing before the residual stops falling, so both must be close.
    close = [
        pose
        for pose in judged
        if pose.convincing
        and _CLEARLY * pose.significance > best.significance
        and 1.02 - pose.correlation**2 < 2 * (1.02 - best.correlation**2)
    ]
    if all(_apart(best.warp, pose.warp) < _OTHER_TURN for pose in close):
        return [best]
    least = min(_strain(pose.warp) for pose in close)
    return [pose for pose in close if _strain(pose.warp) < least + _STRAINED]


def _turn_by_interior(tied: list[Warp], start: Warp, reference: Pyramid, moving: Pyramid) -> Warp | None:
    """Where an outline fits at several turns, the one at which the pattern inside it alone agrees."""
    level, scale = (
        levels(start.shape)[0],
        float(np.sqrt(abs(np.linalg.det(tied[0].balanced().matrix[:, :2])))),
    )
    ours, theirs = Interior(reference.image(0)).detail(level), Interior(moving.image(0))
    if not all(np.isfinite(own).any() for own in (ours, theirs.detail(theirs.level_for(scale * 2**level)))):
        return None
    # A damaged outline gives a scale that is a little off, which is enough to hide a fine pattern.
    scales = [scale, 1.0] if 0.01 < abs(scale - 1) < 0.1 else [scale]
    found = [
        Warp.affine(start.shape, matrix) for own in scales for matrix in search(ours, level, theirs, own)
    ]
    found = [refine(warp, [ours], theirs, level, 6, 100 * _POSE_STIFFNESS) for warp in found]
    scored = [(_agreement(ours, warp.pull(theirs, level))[0], warp) for warp in [*found, *tied]]
    score, best = max(scored, key=lambda own: own[0])
    rival = max((own for own, warp in scored if _apart(best, warp) > _OTHER_TURN), default=0)
    needed = _EXPECTED if _apart(best, start) < _SAME_TURN else _SIGNIFICANT
    return best if score > max(needed, _DECISIVE * rival) else None


def find_pose(
    start: Warp,
    reference: Pyramid,
    targets: Sequence[Details],
    channels: Sequence[Pyramid],
    usual: float,
    movie: bool = True,
) -> Pose:
    """Keep to `start` if it has nearly the `usual` significance, as in a time-lapse. Else search.

    `reference` is an image in the targets' place. In a `movie`, a plain oblong that has hardly turned since
    `start` is taken not to have turned over.
    """
    best = judge(start, targets, channels)
    if best.convincing and best.significance > _NEARLY * usual:
        return best
    to_beat, judged = _CLEARLY * best.significance, [best]
    for matrices in _candidates(start.shape, targets[0], channels[0]):
        for matrix in matrices:
            judged.append(pose := judge(Warp.affine(start.shape, matrix), targets, channels))
            if pose.significance > to_beat or (pose.convincing and not best.convincing):
                best, to_beat = pose, pose.significance
        if best.convincing and best.significance > min(_BEYOND_DOUBT, _NEARLY * usual):
            break
    else:
        # After frames that matched very well, a bare pass is more likely a stranger of the same shape.
        if 2.5 * best.significance < usual < np.inf:
            return best._replace(needed=_BEYOND_DOUBT)
    tied = _ties(best, judged)
    best = next((pose for pose in tied if pose is best), tied[0])
    if all(_apart(best.warp, pose.warp) < _OTHER_TURN for pose in tied):
        return best.looked_into()
    if warp := _turn_by_interior([pose.warp for pose in tied], start, reference, channels[0]):
        return judge(warp, targets, channels)._replace(symmetric=True)
    nearest = min(tied, key=lambda pose: _apart(pose.warp, start)).looked_into()
    kept = movie and _apart(nearest.warp, start) < _OTHER_TURN
    if not nearest.convincing or (kept and not is_round(reference.image(levels(start.shape)[0]))):
        return nearest
    return nearest._replace(needed=np.inf, symmetric=True)


def descend(warp: Warp, targets: Callable[[int], list[np.ndarray]], moving: Pyramid) -> tuple[Warp, int]:
    """Refine down to full resolution, or to the last level whose detail corresponds, and say which."""
    every = levels(warp.shape)
    reached = every[0]
    for level in every:
        if level < every[0] - 1:
            pulled = warp.pull(moving, level)
            if all(abs(weigh(target, pulled).correlation) < _WORTH_REFINING for target in targets(level)):
                break
        warp, reached = refine(warp, targets(level), moving, level, _ROUNDS), level
    return warp, reached
