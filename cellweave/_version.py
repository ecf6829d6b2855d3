"""The release number, which pyproject.toml reads."""

__version__ = "0.1.0"
