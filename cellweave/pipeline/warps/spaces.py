"""The frames of a folder from `register` or `reconstruct`, and the map from any of them to any other."""

from pathlib import Path
from typing import NamedTuple

from cellweave.errors import InputError, reading
from cellweave.io.notes import listed
from cellweave.io.results import read_run
from cellweave.io.tables.files import read_table
from cellweave.pipeline.warps.registration import Registration
from cellweave.transforms import Transform


class Space(NamedTuple):
    """One frame's coordinates. None is what its run did not know."""

    number: int
    transform: Transform  # into the space that all share
    name: str | None = None
    shape: tuple[int, ...] | None = None
    pixel_size: tuple[float, ...] | None = None  # in micrometres
    from_corner: bool = False  # whether pixel centres lie at halves
    group: int | None = 0  # frames are aligned with those of their own group, and None is none


def _spaces(folder: Path) -> list[Space]:
    if (folder / "registration.json").is_file():
        found = Registration.load(folder)
        names = found.run.get("names", [None] * len(found.shapes))
        frames = zip(found.transforms, names, found.shapes, found.pixel_sizes, found.aligned, strict=True)
        return [Space(k, *known, group=0 if aligned else None) for k, (*known, aligned) in enumerate(frames)]  # type: ignore[arg-type, misc]
    if not (folder / "transforms").is_dir():
        raise InputError(f"{folder} has no transforms: name a folder that `register` or `reconstruct` wrote")
    run, sections = read_run(folder), read_table(folder / "sections.csv")
    with reading(folder, "a reconstruction"):
        rows, spaces = sections.to_dict("records"), []
        for row, known in zip(rows, run.get("spaces", [{}] * len(rows)), strict=True):
            group = 0 if str(row.get("aligned_by_images")).lower() == "true" else row.get("block", 1) or None
            transform = Transform.load(folder / "transforms" / f"frame_{row['frame']:04}.npz")
            spaces.append(Space(row["frame"], transform, **known, group=group))
    return spaces


def choose_spaces(folder: Path, source: int | str, target: int | str) -> tuple[Space, Space]:
    """Two frames that are aligned with each other, each by its number or its file's name."""
    spaces = _spaces(folder)

    def find(wanted: int | str) -> Space:
        stem = Path(str(wanted)).name.split(".")[0]
        found = [own for own in spaces if str(own.number) == str(wanted)]
        found = found or [own for own in spaces if own.name and own.name.split(".")[0] == stem]
        if len(found) != 1:
            known = listed(f"{own.number} ({own.name})" if own.name else own.number for own in spaces)
            raise InputError(f"{wanted!r} is not one frame of {folder}, which has {known}")
        return found[0]

    start, end = find(source), find(target)
    if start is not end and (start.group is None or start.group != end.group):
        raise InputError(
            f"frames {start.number} and {end.number} were not aligned with each other in {folder}"
        )
    return start, end
