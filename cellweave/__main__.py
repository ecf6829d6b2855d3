"""Lets `python -m cellweave` run the command line."""

from cellweave.cli import console

console()
