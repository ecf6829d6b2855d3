"""Which channels of an image to segment."""

import re
from collections.abc import Sequence

import numpy as np

from cellweave.errors import InputError
from cellweave.features.measure import measure
from cellweave.features.segmenters.nuclei import fit_nuclei, label_nuclei
from cellweave.features.segmenters.plausibility import is_compact
from cellweave.io.notes import listed

# Dyes of DNA come before proteins of the nucleus.
_NUCLEAR = [
    re.compile(r"dapi|hoe?ch?st|h3{2}(342|258)|draq|sytox|syto ?\d|to-?pro|propidium|ha?ematoxylin", re.I),
    re.compile(r"(?<![a-z])(sir-?)?dna(?![-_ ]?[a-z]{2})|nuclei|nucleus|nuclear|ir ?19[13]|19[13] ?ir", re.I),
    re.compile(r"h2b|histone|(?<![a-z])nls", re.I),
]
_FIRST_CHANNEL_FAVOURED = 1.25


def asked_channels(asked: Sequence[int | str], names: list[str], count: int, where: str) -> list[int]:
    """The channels that the user gave by name or by number."""
    known = [name.casefold() for name in names]
    chosen = [
        int(own)
        if str(own).isdecimal()
        else known.index(key)
        if (key := str(own).casefold()) in known
        else -1
        for own in asked
    ]
    if not chosen or not all(0 <= channel < count for channel in chosen):
        found = f"channels 0 to {count - 1}" + (f" ({listed(names)})" if any(names) else ", with no names")
        raise InputError(f"{where} has {found}, but {list(asked)} were asked for")
    return chosen


def named_nuclear(names: list[str]) -> int | None:
    return next((index for kind in _NUCLEAR for index, name in enumerate(names) if kind.search(name)), None)


def most_nuclear(samples: list[np.ndarray], spacing: tuple[float, ...], diameter: float | None) -> int:
    """The channel with the most compact objects: a marker shows only some of the cells."""
    counts = []
    for channel in range(samples[0].shape[-1]):
        own = [sample[..., :1024, :1024, channel : channel + 1] for sample in samples]
        model = fit_nuclei(own, spacing, diameter)
        counts.append(sum(is_compact(measure(label_nuclei(part, model))).sum() for part in own))
    return int(np.argmax([_FIRST_CHANNEL_FAVOURED * counts[0], *counts[1:]]))
