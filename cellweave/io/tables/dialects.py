"""The names that programs give to a cell table's columns.

Names are plain (see `plain_name`), apart by spaces, and in order of preference.
"""

from typing import NamedTuple

from cellweave.io.tables.names import plain_name


class Dialect(NamedTuple):
    """A table speaks the first dialect whose x and y it has, with one of the `signs` if there are any."""

    program: str
    axes: str  # x, y and z, or one name with {} for the letter. A box's two sides are joined by +.
    signs: str = ""
    label: str = ""
    area: str = ""
    unit: str = ""  # of positions, where the header has none
    area_unit: str = ""
    first_frame: int | None = None

    def axis(self, letter: str) -> list[str]:
        """The column, or the two whose middle is the position."""
        names = [self.axes.replace("{}", letter)] * 3 if "{}" in self.axes else self.axes.split()
        return [*names, ""]["xyz".index(letter)].split("+")


_ILASTIK = {"label": "labelimageoid labelimageid", "area": "size sizeinpixels0 objectarea0"}

DIALECTS = (
    Dialect("", "{}"),
    Dialect("QuPath", "centroid{}", signs="objectid objecttype"),
    Dialect("", "centroid{}"),
    Dialect("Xenium", "{}centroid", signs="transcriptcounts totalcounts", unit="µm"),
    Dialect("Cell-ACDC", "{}centroid", signs="framei", first_frame=0),
    Dialect("", "{}centroid"),
    Dialect("TrackMate", "position{}", signs="quality", first_frame=0),
    Dialect("", "position{}"),
    Dialect("CellProfiler", "locationcenter{}"),
    Dialect("CellProfiler", "areashapecenter{}"),
    Dialect("MERSCOPE", "center{}", signs="entityid minx", label="entityid", unit="µm", area_unit="µm"),
    Dialect("", "center{}"),
    Dialect("", "centre{}"),
    Dialect("", "pos{}"),
    Dialect("ImageJ", "{}m"),
    Dialect("CosMx", "center{}global"),
    Dialect("CosMx", "center{}local"),
    Dialect("inForm", "cell{}position", area="entirecellarea"),
    Dialect("HALO", "{}min+{}max", unit="px", area_unit="µm"),
    Dialect("ilastik", "centeroftheobject0 centeroftheobject1 centeroftheobject2", first_frame=0, **_ILASTIK),
    Dialect("ilastik", "objectcenter0 objectcenter1 objectcenter2", first_frame=0, **_ILASTIK),
    # These number their axes, and x is the last. steinbock's tables are scikit-image's.
    Dialect("scikit-image", "centroid2 centroid1 centroid0", label="label object"),
    Dialect("scikit-image", "centroid1 centroid0", label="label object"),
    Dialect("napari", "axis3 axis2 axis1"),
    Dialect("napari", "axis2 axis1 axis0"),
    Dialect("napari", "axis1 axis0"),
)

# Columns whose values are times, and so may be fractions.
TIMES = "t time timepoint positiont metadatatime"
# What any dialect may call the other columns.
SHARED = {
    "frame": "frame frameid frameindex framenumber framei timeindex timestep section slice t timepoint time "
    "positiont imagenumber metadataframe metadatatimepoint metadatatime image",
    "time": "time positiont metadatatime t",
    "label": "label id objectnumber cellid spotid objectid labelid",
    "z": "zindex",
    "area": "area volume areashapearea areashapevolume cellarea nucleusarea",
}
FIRST_FRAME = {"slice": 1, "imagenumber": 1, "framei": 0, "timeindex": 0, "timestep": 0, "zindex": 0}

# Columns that tell stage positions or wells apart, with or without CellProfiler's Metadata_ in front.
POSITIONS = "plate well wellid wellname site position positionn positionid pos stageposition scene series"
# These may instead be the tiles of one stitched image.
FIELDS = "fov field fieldid fieldofview tile"

_MEASUREMENTS = {
    *(name for dialect in DIALECTS for letter in "xyz" for name in dialect.axis(letter) if name),
    *(name for names in (SHARED["area"], *(own.area for own in DIALECTS)) for name in names.split()),
    *("mean", "intensity", "thickness", "sectionthickness", "probability"),
}


def is_measurement(name: str) -> bool:
    """Whether a column of this name must hold numbers."""
    return plain_name(name) in _MEASUREMENTS
