"""The before-and-after overlay in a registration's folder."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from cellweave.io.images.sequence import Images
from cellweave.registration.preprocessing import prepare
from cellweave.registration.pyramid import Pyramid, level_under
from cellweave.transforms import Transform

_PANEL_SIDE = 560
_MOST_ROWS = 3


def _small(image: np.ndarray, level: int) -> np.ndarray:
    """Shrunk, and with bright tissue on black whatever the stain."""
    grey = Pyramid(prepare(image).grey).image(level)
    bright_field = np.median(np.nan_to_num(grey)) > 0.55
    return np.rint(255 * np.nan_to_num(1 - grey if bright_field else grey)).astype(np.uint8)


def write_comparison(
    path: Path, images: Images, transforms: list[Transform], aligned: list[bool], reference: int
) -> None:
    """A few frames in green over the reference in magenta, before and after."""
    others = [index for index in range(len(images)) if index != reference]
    chosen = [part[-1] for part in np.array_split(others, min(_MOST_ROWS, len(others)))]
    level = level_under(images[reference].shape, _PANEL_SIDE)
    fixed, step = _small(images[reference], level), 2**level
    enlarge = Transform.from_matrix([[step, 0, (step - 1) / 2], [0, step, (step - 1) / 2]])
    height, width = fixed.shape[0] + 18, max(fixed.shape[1] + 4, 160)
    sheet = Image.new("RGB", (2 * width, len(chosen) * height))
    for row, index in enumerate(chosen):
        moving, after = _small(images[index], level), enlarge.then(transforms[index]).then(enlarge.inverse())
        panels = ("before", Transform()), ("after" if aligned[index] else "NOT ALIGNED", after)
        for column, (title, transform) in enumerate(panels):
            overlay = np.dstack([fixed, transform.apply_to_image(moving, fixed.shape), fixed])
            sheet.paste(Image.fromarray(overlay), (column * width, row * height + 18))
            ImageDraw.Draw(sheet).text((column * width + 4, row * height + 4), f"frame {index}, {title}")
    sheet.save(path, compress_level=1)
