"""Lets `python -m cellweave` run the command line."""

import sys

from cellweave.cli import main

sys.exit(main())
