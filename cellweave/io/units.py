"""Lengths as TIFF, OME-Zarr and people spell them, in micrometres."""

MICROMETRES = {
    "angstrom": 1e-4,
    **dict.fromkeys(("nm", "nanometer"), 1e-3),
    # ImageJ writes the escape as it stands.
    **dict.fromkeys(("µm", "μm", "\\u00B5m", "um", "micron", "microns", "micrometer"), 1.0),
    **dict.fromkeys(("mm", "millimeter"), 1e3),
    **dict.fromkeys(("cm", "centimeter"), 1e4),
    **dict.fromkeys(("m", "meter"), 1e6),
}
