"""TrackMate's XML, with every element that its reader asks for."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, repeat
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import quoteattr

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.io.tables.names import RESERVED, identifiers

# A comment, because TrackMate drops it on saving: a file that was corrected there is never replaced.
SIGNATURE = "<!-- Written by Cellweave -->"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ROWS_AT_ONCE = 1 << 16


class _Feature(NamedTuple):
    name: str
    dimension: str
    values: np.ndarray


class Clock(NamedTuple):
    times: np.ndarray  # one a spot
    interval: float
    unit: str


def write_trackmate(
    path: Path,
    cells: pd.DataFrame,
    edges: np.ndarray,
    probability: np.ndarray,
    spacing: Sequence[float],
    unit: str | None,
    clock: Clock,
    image: Path | None,
    size: Sequence[int] | None = None,
    outlines: Iterable[np.ndarray | None] | None = None,
) -> None:
    """Spots are the rows of `cells`, in order of frame, with `area` in `unit`. A track is a whole lineage.

    `size` is the movie's along time, (z,) y and x. `outlines` are (n, 2) x, y from each spot, in `unit`.
    """
    frames = cells["frame"].to_numpy()
    if len(frames) and not 0 <= frames[0] <= frames[-1] < 2**31 - 1:
        raise InputError(
            f"TrackMate holds frames 0 to 2^31 - 2, but these run from {frames[0]} to {frames[-1]}"
        )
    lineage = cells["lineage_id"].to_numpy()[edges[:, 0]]
    order = np.argsort(lineage, kind="stable")
    ids, counts = np.unique(lineage, return_counts=True)
    spots = _spot_features(cells, spacing, clock.times)
    links = {
        "SPOT_SOURCE_ID": _Feature("Source spot ID", "NONE", edges[order, 0]),
        "SPOT_TARGET_ID": _Feature("Target spot ID", "NONE", edges[order, 1]),
        "LINK_COST": _Feature("Edge cost", "COST", 0 - np.log(np.maximum(probability[order], 1e-300))),
        "LINK_PROBABILITY": _Feature("Link probability", "NONE", probability[order]),
    }
    tracks = {
        "TRACK_ID": _Feature("Track ID", "NONE", ids),
        "TRACK_INDEX": _Feature("Track index", "NONE", np.arange(len(ids))),
        "NUMBER_SPOTS": _Feature("Number of spots in track", "NONE", counts + 1),
    }
    units = {"micrometer": "micron", None: "pixel"}.get(unit, unit)
    with path.open("w", encoding="utf-8") as stream:
        stream.write(f'<?xml version="1.0" encoding="UTF-8"?>\n{SIGNATURE}\n<TrackMate version="7.11.1">\n')
        stream.write("<Log>Linked with Cellweave.</Log>\n")
        stream.write(f"<Model{_attributes(spatialunits=units, timeunits=clock.unit)}>\n")
        stream.writelines(_declarations({"Spot": spots, "Edge": links, "Track": tracks}))
        stream.writelines(_spots(spots, frames, iter(outlines or repeat(None))))
        stream.writelines(_tracks(tracks, links, counts))
        stream.write(f"</Model>\n{_settings(cells, spacing, clock.interval, image, size)}</TrackMate>\n")


def _spot_features(cells: pd.DataFrame, spacing: Sequence[float], times: np.ndarray) -> dict[str, _Feature]:
    frames, size = cells["frame"].to_numpy(), cells["area"].to_numpy(np.float64)
    radius = np.sqrt(size / np.pi) if len(spacing) == 2 else np.cbrt(size * 3 / (4 * np.pi))
    features = {
        "FRAME": _Feature("Frame", "NONE", frames),
        "POSITION_T": _Feature("T", "TIME", times.astype(np.float64)),
        "POSITION_Z": _Feature("Z", "POSITION", np.zeros(len(cells))),
        "RADIUS": _Feature("Radius", "LENGTH", np.nan_to_num(radius, nan=spacing[-1])),
        "QUALITY": _Feature("Quality", "QUALITY", np.ones(len(cells))),
        "VISIBILITY": _Feature("Visibility", "NONE", np.ones(len(cells), int)),
        "CELLWEAVE_TRACK": _Feature("Cellweave track", "NONE", cells["track_id"].to_numpy()),
        # TrackMate's integers have 32 bits, and labels may have more.
        "CELLWEAVE_LABEL": _Feature("Label in the frame", "NONE", cells["label"].to_numpy(np.float64)),
    }
    for axis, scale in zip("ZYX"[-len(spacing) :], spacing, strict=True):
        features[f"POSITION_{axis}"] = _Feature(axis, "POSITION", cells[axis.lower()].to_numpy() * scale)
    others = [name for name, column in cells.items() if name not in RESERVED and column.dtype.kind in "biuf"]
    for key, name in zip(identifiers(others), others, strict=True):
        features[f"INPUT_{key.upper()}"] = _Feature(
            name, "NONE", cells[name].to_numpy(np.float64, na_value=np.nan)
        )
    return features


def _attributes(**values: Any) -> str:
    return "".join(f" {key}={quoteattr(_NOT_XML.sub('?', str(value)))}" for key, value in values.items())


def _rows(features: Mapping[str, _Feature]) -> Iterator[str]:
    """Each row's attributes, with NaN and infinity as Java spells them."""
    template = "".join(f' {key}="%s"' for key in features)
    for begin in range(0, len(next(iter(features.values())).values), _ROWS_AT_ONCE):
        columns = [feature.values[begin : begin + _ROWS_AT_ONCE].tolist() for feature in features.values()]
        for row in zip(*columns, strict=True):
            yield (template % row).replace('"nan"', '"NaN"').replace('inf"', 'Infinity"')


def _declarations(groups: Mapping[str, Mapping[str, _Feature]]) -> Iterator[str]:
    yield "<FeatureDeclarations>\n"
    for group, features in groups.items():
        yield f"<{group}Features>\n"
        for key, (name, dimension, values) in features.items():
            whole = "true" if values.dtype.kind in "iu" else "false"
            stated = _attributes(feature=key, name=name, shortname=name, dimension=dimension, isint=whole)
            yield f"<Feature{stated}/>\n"
        yield f"</{group}Features>\n"
    yield "</FeatureDeclarations>\n"


def _spots(
    spots: Mapping[str, _Feature], frames: np.ndarray, outlines: Iterator[np.ndarray | None]
) -> Iterator[str]:
    rows = _rows(spots)
    numbers, starts = np.unique(frames, return_index=True)
    yield f'<AllSpots nspots="{len(frames)}">\n'
    for number, (begin, end) in zip(numbers, pairwise([*starts, len(frames)]), strict=True):
        yield f'<SpotsInFrame frame="{number}">\n'
        for row in range(begin, end):
            start = f'<Spot ID="{row}" name="ID{row}"{next(rows)}'
            if (outline := next(outlines)) is None:
                yield f"{start}/>\n"
            else:
                vertices = " ".join(f"{value:.5g}" for value in outline.ravel().tolist())
                yield f'{start} ROI_N_POINTS="{len(outline)}">{vertices}</Spot>\n'
        yield "</SpotsInFrame>\n"
    yield "</AllSpots>\n"


def _tracks(
    tracks: Mapping[str, _Feature], links: Mapping[str, _Feature], counts: np.ndarray
) -> Iterator[str]:
    ids, edges = tracks["TRACK_ID"].values.tolist(), _rows(links)
    yield "<AllTracks>\n"
    for track, attributes, count in zip(ids, _rows(tracks), counts.tolist(), strict=True):
        yield f'<Track name="Lineage_{track}"{attributes}>\n'
        for _ in range(count):
            yield f"<Edge{next(edges)}/>\n"
        yield "</Track>\n"
    yield "</AllTracks>\n<FilteredTracks>\n"
    yield from (f'<TrackID TRACK_ID="{track}"/>\n' for track in ids)
    yield "</FilteredTracks>\n"


def _settings(
    cells: pd.DataFrame,
    spacing: Sequence[float],
    interval: float,
    image: Path | None,
    lengths: Sequence[int] | None,
) -> str:
    """Where the movie's size is unknown, the cells' extent stands in for it."""
    last = {
        name: int(max(cells[name].max(), 0)) if name in cells and len(cells) else 0
        for name in (*"zyx", "frame")
    }
    if lengths:
        last |= {name: n - 1 for name, n in zip(["frame", *"zyx"[-len(spacing) :]], lengths, strict=True)}
    depth, height, width = (1.0, *spacing)[-3:]
    file = _attributes(filename=image.name if image else "", folder=image.parent if image else "")
    size = _attributes(
        width=last["x"] + 1, height=last["y"] + 1, nslices=last["z"] + 1, nframes=last["frame"] + 1
    )
    scale = _attributes(pixelwidth=width, pixelheight=height, voxeldepth=depth, timeinterval=interval)
    ends = _attributes(xend=last["x"], yend=last["y"], zend=last["z"], tend=last["frame"])
    return f"""<Settings>
<ImageData{file}{size}{scale}/>
<BasicSettings xstart="0" ystart="0" zstart="0" tstart="0"{ends}/>
<DetectorSettings DETECTOR_NAME="MANUAL_DETECTOR" RADIUS="{5 * width}"/>
<InitialSpotFilter feature="QUALITY" value="0.0" isabove="true"/>
<SpotFilterCollection/>
<TrackerSettings TRACKER_NAME="MANUAL_TRACKER"/>
<TrackFilterCollection/>
<AnalyzerCollection><SpotAnalyzers/><EdgeAnalyzers/><TrackAnalyzers/></AnalyzerCollection>
</Settings>
<GUIState state="ConfigureViews"/>
<DisplaySettings>{{}}</DisplaySettings>
"""
