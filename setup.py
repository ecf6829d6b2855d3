"""Builds the Cython assignment solver. Everything else is in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup

setup(
    ext_modules=cythonize(
        [Extension("cellweave.engine._solver", ["cellweave/engine/_solver.pyx"])], build_dir="build"
    )
)
