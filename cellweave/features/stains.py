"""Brightfield colours as the optical densities of two stains, by Ruifrok and Johnston's deconvolution.

A colour's hue is its angle round haematoxylin's vector, which adding haematoxylin does not change.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from skimage.color import rgb_from_hax, rgb_from_hed, rgb_from_hpx, rgb_from_rbd

HAEMATOXYLIN = "Haematoxylin"
CHROMOGENS = ("DAB", "AEC", "Fast red")  # these show an antibody, which may differ from section to section
# Their hues are 82, 71, 40 and 1 degrees. Eosin's runs from 0 to 55, by the laboratory and the scanner.
_COLOURS = {
    "DAB": rgb_from_hed[2],
    "AEC": rgb_from_hax[1],
    "Fast red": rgb_from_rbd[0],
    "PAS": rgb_from_hpx[1],
}
_LIKE = {
    "Eosin": "PAS, fast red or AEC",
    "DAB": "AEC",
    "AEC": "DAB or fast red",
    "Fast red": "eosin or AEC",
    "PAS": "eosin",
}
_DARKEST_FIELD = 90  # fluorescence is darker than this, in its dimmest colour, nearly everywhere
_LEAST_COLOUR = 5  # between the channels of stained pixels; less is grey that was saved as RGB
_CHROMOGEN_IN_NUCLEI = 0.25
_STAINED = 0.15  # in optical density
# In degrees from haematoxylin: a tinge, and more than it varies by itself.
_TINGED, _COLOURED = 6, 12
_PINK = (-30, 80)  # hues
_OTHER_HUE, _FOREIGN = 70, 0.2  # this share of the colour, this many degrees off, is a third stain


class Stains(NamedTuple):
    """Haematoxylin and one other."""

    other: str
    vector: tuple[float, ...]  # the other's absorbance of red, green and blue
    white: tuple[float, ...]  # red, green and blue where there is no tissue
    foreign: bool = False  # whether much of the colour is neither

    @property
    def names(self) -> list[str]:
        return [HAEMATOXYLIN, self.other]

    @property
    def naming(self) -> str:
        """Colour cannot settle a stain's name, so every run says what else it may be."""
        what = f"Images: the stain called {self.other} is known only by its colour"
        return f"{what}, and may be {_LIKE[self.other]}. `reconstruct --markers` names it."

    @property
    def doubts(self) -> list[str]:
        """A warning, if the colours are those of other stains."""
        what = f"Images: much of the colour is neither haematoxylin nor {self.other}"
        return [f"{what}, so these look like other stains, which are not told apart."] * self.foreign

    def densities(self, rgb: np.ndarray) -> np.ndarray:
        """(..., 3) bytes to (..., 2) amounts of stain, in log10 of optical density."""
        vectors = _unit(np.array([rgb_from_hed[0], self.vector]))
        return _absorbance(rgb, self.white) @ np.linalg.pinv(vectors).astype(np.float32)

    def nuclear(self, rgb: np.ndarray) -> np.ndarray:
        """(..., 1): haematoxylin, and a little of the chromogen that hides it in a positive nucleus."""
        amounts = self.densities(rgb)
        return amounts[..., :1] + (self.other in CHROMOGENS) * _CHROMOGEN_IN_NUCLEI * amounts[..., 1:]


def find_stains(samples: Sequence[np.ndarray]) -> Stains | None:
    """The stains in parts of one frame of (..., 3) bytes, or None if it is no brightfield picture."""
    rgb = np.concatenate([sample.reshape(-1, 3)[:: 1 + sample.size // 100_000] for sample in samples])
    if np.percentile(rgb.min(axis=1), 75) < _DARKEST_FIELD:
        return None
    # Tissue may fill the picture, so bright pixels are taken for glass only if they are nearly white.
    white = np.percentile(rgb, 99, axis=0)
    white = white if white.min() > 200 and np.ptp(white) < 20 else np.full(3, 255.0)
    absorbed = _absorbance(rgb, white.tolist())
    stained = absorbed.max(axis=1) > _STAINED
    if not stained.any() or np.ptp(rgb[stained], axis=1).mean() < _LEAST_COLOUR:
        return None
    absorbed = absorbed[stained]
    colour, names = _colour(absorbed), list(_COLOURS)
    tilt = np.degrees(np.arcsin((abs(colour) / np.linalg.norm(absorbed, axis=1)).clip(max=1)))
    hue, votes = np.angle(colour, deg=True), abs(colour) * (tilt > _COLOURED)
    # Eosin tinges most of the tissue, where a chromogen leaves most of it blue. So does a purple
    # haematoxylin, which only some brown gives away.
    pink = (tilt > _TINGED) & (hue > _PINK[0]) & (hue < _PINK[1])
    eosin = pink.mean() > 0.5 and np.mean(absorbed[:, 2] > absorbed[:, 1]) < 0.02
    if eosin:
        names, votes = ["Fast red", "PAS"], abs(colour) * (tilt > _TINGED)
    apart = abs(
        np.angle(colour[:, None] * _colour(np.array([_COLOURS[own] for own in names])).conj(), deg=True)
    )
    best = np.bincount(apart.argmin(axis=1), votes, len(names)).argmax()
    foreign = votes[apart[:, best] > _OTHER_HUE].sum() > _FOREIGN * votes.sum()
    vector = tuple(_COLOURS[names[best]].tolist())
    return Stains("Eosin" if eosin else names[best], vector, tuple(white.tolist()), bool(foreign))


def _colour(absorbed: np.ndarray) -> np.ndarray:
    """The part of (n, 3) absorbances that is not haematoxylin, as complex numbers whose angles are hues."""
    sideways = _unit(np.cross(rgb_from_hed[0], rgb_from_hed[1]))
    return absorbed @ (np.cross(sideways, _unit(rgb_from_hed[0])) + 1j * sideways)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _absorbance(rgb: np.ndarray, white: Sequence[float]) -> np.ndarray:
    return np.log10(np.array(white, np.float32) / np.maximum(rgb, 1))
