"""What slide scanners state in their kinds of TIFF: Aperio's SVS, Hamamatsu's NDPI and Akoya's QPTIFF."""

import re
from typing import Any
from xml.etree import ElementTree

import tifffile

from cellweave.io.units import Calibration

_APERIO_PIXEL = re.compile(r"\|\s*MPP\s*=\s*([0-9.,]+)")
_RESOLUTION_UNITS = {tifffile.RESUNIT.CENTIMETER: 1e4, tifffile.RESUNIT.INCH: 25400.0}  # in micrometres


def is_slide(tiff: tifffile.TiffFile) -> bool:
    return tiff.is_svs or tiff.is_ndpi or tiff.is_qpi


def slide_calibration(tiff: tifffile.TiffFile) -> Calibration:
    """Aperio writes the pixel size in the description. The others use TIFF's own resolution."""
    page = tiff.pages.first
    if tiff.is_svs:
        found = _APERIO_PIXEL.search(page.description)
        return Calibration.stated({"X": (found[1].replace(",", "."), "µm")} if found else {})
    unit = _RESOLUTION_UNITS.get(page.resolutionunit, 0)  # type: ignore[call-overload]
    sizes = zip("XY", page.resolution, strict=True)
    return Calibration.stated({axis: (unit / count, "µm") for axis, count in sizes if count > 1})


def slide_channels(series: Any) -> list[str]:
    """A QPTIFF describes each channel on its own page, by its marker if it knows one and else by its dye."""
    if series.kind != "qpi" or "S" in series.axes:
        return []
    described = (ElementTree.fromstring(page.description) for page in series.pages)
    return [(own.findtext("Biomarker") or own.findtext("Name") or "").strip() for own in described]
