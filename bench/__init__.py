"""Benchmarks. Run each from the source folder, as `python -m bench.NAME`."""
