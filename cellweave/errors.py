"""Errors that a user can put right. The command line prints them without a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class InputError(ValueError):
    """The input or the settings are at fault. The message names the place and the remedy."""


class SeveralPositionsError(InputError):
    """A file holds several stage positions or wells, and none was chosen."""

    def __init__(self, path: object, names: list[str]) -> None:
        super().__init__(
            f"{path} holds {len(names)} positions or series, such as {names[0]!r}. Linking takes them apart "
            "if its masks have them too; for anything else, save one file for each"
        )
        self.names = names


class MissingExtraError(ImportError):
    """A feature needs an optional dependency."""


def require_extra(extra: str, *modules: str) -> None:
    """Name the install command unless every one of `modules` is there."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtraError(
                f"this needs {module}, which is not installed: "
                f"in Cellweave's source folder, run pip install '.[{extra}]'"
            )


@contextmanager
def reading(path: object, what: str) -> Iterator[None]:
    """Name the file when a decoder fails. Decoders raise all manner of errors on damaged files."""
    try:
        yield
    except (InputError, PermissionError, ImportError):
        raise
    except FileNotFoundError as error:
        raise InputError(f"{error.filename or path} does not exist") from error
    except Exception as error:
        reason = str(error)[:200] or type(error).__name__
        raise InputError(f"{path} is truncated, damaged or not {what}: {reason}") from error


def check_format(path: object, version: int, newest: int) -> None:
    if version > newest:
        raise InputError(f"{path} has format version {version}: upgrade Cellweave to open it")
