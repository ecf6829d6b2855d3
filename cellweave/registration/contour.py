"""The contour method of Sorokin et al.: the outline's motion, carried inside by linear elasticity.

Successive outlines are aligned rigidly and matched point by point. What is left of their motion is
imposed on the boundary of an elastic sheet in plane strain, and the steps are chained to the reference.
"""

from collections.abc import Iterator

import numpy as np
import skfem
from scipy import ndimage
from scipy.interpolate import LinearNDInterpolator
from scipy.spatial import Delaunay, KDTree
from skfem.models.elasticity import lame_parameters, linear_elasticity
from skimage.measure import find_contours, points_in_poly

from cellweave.errors import InputError
from cellweave.registration.job import BLANK, Fit, Job
from cellweave.registration.pairs import find_pose
from cellweave.registration.preprocessing import Picture, near_mask
from cellweave.registration.pyramid import Pyramid
from cellweave.registration.warp import Warp
from cellweave.transforms import Transform, fit_transform
from cellweave.transforms.resampling import lattice

_POISSON_RATIO = 0.4
_OUTLINE_POINTS = 96
_DENSE_POINTS = 16 * _OUTLINE_POINTS
_SMALLEST_AREA = 25


def outline(mask: np.ndarray | None) -> np.ndarray | None:
    """The smoothed outline of the mask's largest object, as evenly spaced complex numbers y + ix."""
    if mask is None:
        return None
    labels = ndimage.label(mask)[0]
    areas = np.bincount(labels.ravel())[1:]
    if areas.max() < _SMALLEST_AREA:
        return None
    body = np.pad(ndimage.binary_fill_holes(labels == areas.argmax() + 1), 1)
    ring = (max(find_contours(body, 0.5), key=len)[:-1] - 1) @ [1, 1j]
    ring = ndimage.gaussian_filter1d(ring, len(ring) / _OUTLINE_POINTS, mode="wrap")
    along = np.cumsum(np.abs(ring - np.roll(ring, 1)))
    return np.interp(np.arange(_DENSE_POINTS) * along[-1] / _DENSE_POINTS, along, ring, period=along[-1])


def _plane(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def match_outlines(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """For each of the aligned `source` points its partner on `target`: near, and sliding only gradually."""
    nearest = KDTree(_plane(target)).query(_plane(source))[1]
    even = np.arange(len(source)) * len(target) / len(source)
    slide = ndimage.gaussian_filter1d(np.exp(2j * np.pi * (nearest - even) / len(target)), 3, mode="wrap")
    at = even + np.angle(slide) * len(target) / (2 * np.pi)
    return np.interp(at, np.arange(len(target)), target, period=len(target))


def _nodes(rim: np.ndarray) -> np.ndarray:
    """The rim's points, and after them a grid of the same spacing inside it."""
    edge, spacing = _plane(rim), np.abs(np.diff(rim)).mean()
    grid = lattice(
        tuple((np.ptp(edge, axis=0) / spacing + 1).astype(int)), edge.min(axis=0), spacing
    ).reshape(-1, 2)
    return np.vstack([edge, grid[points_in_poly(grid, edge) & (KDTree(edge).query(grid)[0] > 0.7 * spacing)]])


def deform(rim: np.ndarray, moved_rim: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Where `points` of an elastic sheet go when its `rim` is moved. All are complex, y + ix."""
    nodes = _nodes(rim)
    mesh = Delaunay(nodes)
    triangles = mesh.simplices[points_in_poly(nodes[mesh.simplices].mean(axis=1), nodes[: len(rim)])]
    (a, b), (c, d) = (nodes[triangles[:, 1:]] - nodes[triangles[:, :1]]).transpose(1, 2, 0)
    triangles = triangles[np.abs(a * d - b * c) > 1e-6]
    sheet = skfem.MeshTri(np.ascontiguousarray(nodes.T), np.ascontiguousarray(triangles.T), validate=False)
    basis = skfem.Basis(sheet, skfem.ElementVector(skfem.ElementTriP1()))
    # The Lamé constants of a solid, used in two dimensions, are plane strain.
    stiffness = linear_elasticity(*lame_parameters(1.0, _POISSON_RATIO)).assemble(basis)
    shift, held = np.zeros(nodes.size), np.arange(2 * len(rim))
    shift[held] = _plane(moved_rim - rim).ravel()
    if len(nodes) > len(rim):
        shift = skfem.solve(*skfem.condense(stiffness, x=shift, D=held))
    at_nodes = shift.reshape(-1, 2) @ [1, 1j]
    inside = LinearNDInterpolator(mesh, at_nodes)(_plane(points))
    return points + np.where(np.isnan(inside), at_nodes[KDTree(nodes).query(_plane(points))[1]], inside)


def _turn(points: np.ndarray, moved: np.ndarray) -> complex:
    """The rotation, as a unit complex number, that best takes one set of points to the other."""
    return np.exp(1j * np.angle(np.vdot(points - points.mean(), moved - moved.mean())))


def _follow(job: Job, side: range, first: Picture, start: np.ndarray) -> Iterator[Fit]:
    stride = _DENSE_POINTS // _OUTLINE_POINTS
    rim, last, usual = start[::stride], Pyramid(near_mask(first)), np.inf
    material, transform = _nodes(rim), Transform()
    points = material @ [1, 1j]
    for index in job.watch(side, "Following the outline"):
        picture = job.read(index)
        target = outline(picture.mask)
        if target is None or picture.blank:
            yield Fit(transform, BLANK if picture.blank else "its mask is empty")
            continue
        moving = Pyramid(near_mask(picture))
        pose = find_pose(
            Warp.affine(last.shape, np.eye(2, 3)), last, [last.detail], [moving], usual, job.frames > 2
        )
        if not pose.convincing or np.linalg.det(pose.warp.matrix[:, :2]) < 0:
            yield Fit(transform, pose.problem or "it is mirrored, which an outline cannot follow")
            continue
        # A round outline hides rotation, and one that changes shape feigns it. So the images supply it.
        turn = _turn(points, pose.warp.transform().inverse()(_plane(points)) @ [1, 1j])
        shift = target.mean() - rim.mean() * turn
        placed = rim * turn + shift
        points = deform(placed, match_outlines(placed, target), points * turn + shift)
        rim, last, usual = target[::stride], moving, np.inf if pose.symmetric else pose.significance
        transform = fit_transform(_plane(points), material)
        yield Fit(transform)


def register_by_contour(job: Job) -> list[Fit]:
    first = job.read(job.reference)
    start = outline(first.mask)
    if start is None:
        raise InputError(
            f"the contour method needs an outline, but the mask of frame {job.reference} is empty"
        )
    fits = {job.reference: Fit(Transform())}
    for side in job.outwards():
        fits.update(zip(side, _follow(job, side, first, start), strict=True))
    return [fits[index] for index in range(job.frames)]
