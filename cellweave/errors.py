"""Errors that a user can put right. The command line prints them without a traceback."""

from importlib.util import find_spec


class InputError(ValueError):
    """The input or the settings are at fault. The message names the place and the remedy."""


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
