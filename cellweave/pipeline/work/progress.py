"""Progress of long work, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

Item = TypeVar("Item")


def progress_bar(items: Iterable[Item], total: int, description: str, show: bool) -> Iterable[Item]:
    """Pass `items` through. Work that ends within two seconds shows nothing, and a log gets few lines."""
    if not show:
        return items
    from tqdm import tqdm

    log = not sys.stderr.isatty()
    return tqdm(items, description, total, leave=log, delay=2, mininterval=5 if log else 0.2)
