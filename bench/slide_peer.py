"""palom on two rounds. It needs an environment of its own: PYTHON slide_peer.py FIXED MOVING OUTPUT."""

import sys
import time

import matplotlib
import numpy as np
import palom

matplotlib.use("Agg")
start = time.perf_counter(), time.process_time()
fixed, moving = (palom.reader.OmePyramidReader(path) for path in sys.argv[1:3])
aligner = palom.align.get_aligner(
    fixed,
    moving,
    thumbnail_level1=fixed.get_thumbnail_level_of_size(2000),
    thumbnail_level2=fixed.get_thumbnail_level_of_size(2000),
)
coarse = palom.register_dev.search_then_register(
    np.asarray(aligner.ref_thumbnail), np.asarray(aligner.moving_thumbnail), n_keypoints=10_000, max_size=2000
)
aligner.coarse_affine_matrix = np.vstack([coarse, [0, 0, 1]])
aligner.compute_shifts()
aligner.constrain_shifts()
moved = palom.align.block_affine_transformed_moving_img(
    aligner.ref_img, moving.pyramid[0], aligner.block_affine_matrices_da
)
palom.pyramid.write_pyramid(
    [fixed.pyramid[0], moved], sys.argv[3], pixel_size=0.5, verbose=False, save_RAM=False
)
print(time.perf_counter() - start[0], time.process_time() - start[1])
