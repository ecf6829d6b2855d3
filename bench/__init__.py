"""Benchmarks. Each table in the docs is the rows of one function here: see `python -m bench --help`."""
