"""Small jobs that between them call every kernel. The script writes their results and the kernels missed."""

import pickle
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import cellweave


def link_rows(tracks):
    return tracks.links.to_numpy(float)


def sections():
    from cellweave.evaluation.tissue import simulate_tissue

    return link_rows(
        cellweave.link_sections(simulate_tissue(200, 2, turn=True, tears=1, missed=0.1, false=0.1).cells)
    )


def unrelated_sections():
    """Every kind of seed is tried in vain."""
    return np.array([len(cellweave.link_sections(list(np.random.default_rng(0).random((2, 9, 2)))).links)])


def timelapse():
    from cellweave.evaluation.culture import simulate_timelapse
    from cellweave.evaluation.render import render_masks

    return link_rows(cellweave.link_timelapse(render_masks(simulate_timelapse(16, 4, cycle=6, flow=0.2))))


def packed_masks():
    from scipy.spatial import KDTree

    seeds = np.random.default_rng(0).uniform(0, 40, (14, 2))
    mask = KDTree(seeds).query(np.moveaxis(np.mgrid[:40, :40], 0, -1))[1].astype(np.uint8) + 1
    return link_rows(cellweave.link_sections([mask, mask]))


def blobs(side=40):
    from scipy import ndimage

    return ndimage.gaussian_filter(np.random.default_rng(0).random((side, side)), 1.5).astype(np.float32)


def descriptors():
    mask = np.zeros((40, 40), np.uint8)
    mask[3:12, 4:15], mask[20:33, 18:27] = 1, 2
    return cellweave.describe_cells([mask], images=[blobs()]).to_numpy(float)


def registration():
    transform = cellweave.register([blobs(48)[:40, :40], blobs(48)[1:41, 2:42]]).transforms[1]
    points = np.array([[10.0, 12], [25, 20]])
    moved = [transform(points), transform.inverse()(points), transform.apply_to_image(blobs())[10:12, 10:12]]
    return np.array(moved)


def nuclei_and_rings():
    from cellweave.features.rings import rings
    from cellweave.features.segmenters.basins import depth, watershed
    from cellweave.features.segmenters.ellipses import mend_by_shape

    inside = blobs(24) > 0.52
    labels = mend_by_shape(*watershed(depth(inside, np.ones(2)), inside, 0.8), inside.shape, 3.0)
    return np.append(labels, rings(inside.astype(np.uint8), 2.0, (1.0, 1.0)))


def volumes():
    from cellweave.transforms.resampling import read_between, read_volume

    rng = np.random.default_rng(0)
    volume, probes = rng.random((4, 5, 6)), rng.uniform(0, 3, (3, 3, 3, 3))
    between = read_between(volume, probes, 2, (3, 3, 3), 0, False)
    ramp = np.arange(36).reshape(6, 6)
    between = np.append(between, read_between(ramp, 1 + probes[0, ..., 1:], 2, (3, 3), 0, False))
    return np.append(between, read_volume(volume[..., None], probes[0, 0]))


def fine_field():
    from cellweave.pipeline.volume.fine_field import Lattice, fit_field

    points = np.random.default_rng(0).uniform(0, 9, (80, 2))
    return fit_field(Lattice.over(points), points, np.sin(points / 2)).nodes


JOBS = [
    fine_field,
    nuclei_and_rings,
    volumes,
    sections,
    unrelated_sections,
    timelapse,
    packed_masks,
    descriptors,
    registration,
]

if __name__ == "__main__":
    from cellweave import _runtime

    never_called = set()

    def noting(function):
        name = f"{function.__module__}.{function.__name__}"
        never_called.add(name)
        return lambda *arguments: (never_called.discard(name), function(*arguments))[1]

    _runtime.kernel, package = noting, Path(cellweave.__file__).parent
    for file in package.rglob("*.py"):
        if "@kernel" in file.read_text():
            import_module(".".join(file.relative_to(package.parent).with_suffix("").parts))
    pickle.dump(([job() for job in JOBS], never_called), sys.stdout.buffer)
