"""Label images without their debris."""

from functools import cached_property

import numpy as np

from cellweave.features.measure import Regions, measure
from cellweave.features.runs import relabel
from cellweave.io.images.masks import MaskPlane, Masks
from cellweave.io.images.planes import Window
from cellweave.pipeline.inputs.measuring import measure_plane


class SievedMasks(Masks):
    """`masks`, in which objects of fewer than `min_area` pixels read as background."""

    def __init__(self, masks: Masks, min_area: float) -> None:
        vars(self).update(vars(masks))
        self._min_area = min_area

    def plane(self, index: int) -> MaskPlane:
        return _SievedPlane(super().plane(index), self._min_area)


class _SievedPlane(MaskPlane):
    def __init__(self, plane: MaskPlane, min_area: float) -> None:
        vars(self).update(vars(plane))
        self._plane, self._min_area = plane, min_area

    def fingerprint(self) -> str:
        return f"{self._plane.fingerprint()} {self._min_area}"

    def read(self) -> np.ndarray:
        labels = self._plane.read()
        return self._sieved(labels, measure(labels))

    def __getitem__(self, window: Window) -> np.ndarray:
        return self._sieved(self._plane[window], self._regions)

    @cached_property
    def _regions(self) -> Regions:
        return measure_plane(self._plane)

    def _sieved(self, labels: np.ndarray, regions: Regions) -> np.ndarray:
        kept = regions.label[regions.area >= self._min_area]
        return relabel(labels, kept, kept.astype(labels.dtype))
