"""Sizes past which an input is refused before any memory is spent on it."""

from cellweave.errors import InputError

FRAME_BYTES = 8 << 30
TILED_FRAME_BYTES = 1 << 40
FRAMES = 1_000_000
PLANES = 10_000_000
TABLE_BYTES = 16 << 30
TABLE_COLUMNS = 20_000
ROI_BYTES = 16 << 20
ROI_SET_BYTES = 2 << 30


def check_limit(where: object, what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{where} claims {size:,} {what}, past the limit of {limit:,}")
