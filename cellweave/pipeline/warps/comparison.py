"""The before-and-after overlay in a registration's folder."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cellweave.io.images.sequence import Images
from cellweave.pipeline.warps.slides import shrunk
from cellweave.pipeline.warps.windows import scaling
from cellweave.registration.preprocessing import normalise, prepare, prepare_volume
from cellweave.registration.pyramid import level_under
from cellweave.transforms import Transform

_PANEL_SIDE = 560
_MOST_ROWS = 3


def _small(images: Images, index: int, step: int) -> np.ndarray:
    """Shrunk along y and x, and with bright tissue on black whatever the stain."""
    plane = images.plane(index)
    if plane.ndim == 3:
        return prepare_volume(plane.read()).grey[:, step // 2 :: step, step // 2 :: step]
    grey = np.nan_to_num(prepare(shrunk(plane, min(step, *plane.extent), None)).grey)
    return 1 - grey if np.median(grey) > 0.55 else grey


def _shown(grey: np.ndarray) -> np.ndarray:
    """A volume is seen from above, and below that from the side."""
    if grey.ndim == 3:
        grey = normalise(np.vstack([grey.max(axis=0), grey.max(axis=1)]))
    return np.rint(255 * grey).astype(np.uint8)


def write_comparison(
    path: Path, images: Images, transforms: list[Transform], aligned: list[bool], reference: int
) -> None:
    """A few frames in green over the reference in magenta, before and after."""
    others = [index for index in range(len(images)) if index != reference]
    chosen = [part[-1] for part in np.array_split(others, min(_MOST_ROWS, len(others)))]
    step = 2 ** level_under(images.extent(reference)[-2:], _PANEL_SIDE)
    small, enlarge = _small(images, reference, step), scaling(np.array([1.0, step, step])[-images.ndim :])
    fixed = _shown(small)
    height, width = fixed.shape[0] + 18, max(fixed.shape[1] + 4, 160)
    sheet = Image.new("RGB", (2 * width, len(chosen) * height))
    for row, index in enumerate(chosen):
        moving, after = _small(images, index, step), enlarge.then(transforms[index]).then(enlarge.inverse())
        panels = (
            ("before", scaling(np.ones(images.ndim))),
            ("after" if aligned[index] else "NOT ALIGNED", after),
        )
        for column, (title, transform) in enumerate(panels):
            overlay = np.dstack([fixed, _shown(transform.apply_to_image(moving, small.shape)), fixed])
            sheet.paste(Image.fromarray(overlay), (column * width, row * height + 18))
            ImageDraw.Draw(sheet).text((column * width + 4, row * height + 4), f"frame {index}, {title}")
    sheet.save(path, compress_level=1)
