"""What the name of a column says: its words, and its unit."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

RESERVED = ("frame", "label", "z", "y", "x", "area", "track_id", "lineage_id")

_BRACKETS = r"\s*[(\[]([^()\[\]]*)[)\]]"
_LENGTH = r"[\s_.]+(?:in[\s_.]+)?((?:[µμunm]m|pxl?|pixels?|microns?|micromet(?:er|re)s?)(?:\^?[23²³])?)"
_DURATION = r"(?:(?<=time)|(?<=^t))[\s_.]+(?:in[\s_.]+)?(ms|s|secs?|seconds|mins?|minutes|h|hrs?|hours|days)"
_UNIT = re.compile(f"(?:{_BRACKETS}|{_LENGTH}|{_DURATION})$")


@lru_cache(1 << 15)
def _split(name: str) -> tuple[str, str]:
    name = unicodedata.normalize("NFKC", name[:200]).strip().lower()
    found = _UNIT.search(name)
    words, unit = (name[: found.start()], found[found.lastindex or 0]) if found else (name, "")
    return re.sub(r"[\s_.:#\-]", "", words), unit


def plain_name(name: object) -> str:
    """A column's name in lower case, without its unit, spaces or punctuation."""
    return _split(str(name))[0]


def unit_in(name: object) -> str:
    """The unit at the end of a name, without its power, or an empty string."""
    return re.sub(r"^(square|cubic|sq\.?|in)\s+|\s*\^?[23²³]$", "", _split(str(name))[1].strip())


def unclashed(names: Sequence[object], reserved: Sequence[str]) -> list[str]:
    """The names, with input_ before any that is reserved."""
    taken, result = {*map(str, names), *reserved}, []
    for name in map(str, names):
        if name in reserved or not name.strip():
            name = name.strip() or "index"
            while (name := f"input_{name}") in taken:
                pass
            taken.add(name)
        result.append(name)
    return result


def identifiers(names: Sequence[str]) -> list[str]:
    """Names that are safe as XML attributes and as folders, and differ in more than letter case."""
    taken, result = set(), []
    for index, name in enumerate(names):
        key = re.sub(r"\W", "_", name[:100], flags=re.ASCII)
        key = key if key[:1].isalpha() else f"column_{key}"
        while key.lower() in taken:
            key = f"{key}_{index}"
        taken.add(key.lower())
        result.append(key)
    return result
