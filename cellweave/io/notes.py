"""The wording of what a run took its input to mean."""

from collections.abc import Iterable, Sequence

from cellweave.io.paths import Ordered

_NAMED = 10


def listed(items: Iterable[object]) -> str:
    """The first few names and the last."""
    names = [str(item)[:400] for item in items]
    if len(names) > _NAMED:
        names[_NAMED - 2 : -1] = [f"... ({len(names) - _NAMED + 1:,} more)"]
    return ", ".join(names)


def unused(what: str, items: Sequence[object]) -> list[str]:
    return [f"Unused {what}: {listed(items)}."] if len(items) else []


def file_notes(topic: str, files: Ordered) -> list[str]:
    """The order of several files, and those that were passed over."""
    order = [f"{topic}: {listed(file.name for file in files)}, {files.how}."] if len(files) > 1 else []
    return order + unused("files", [file.name for file in files.skipped])
