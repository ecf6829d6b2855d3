"""Builds the Cython assignment solvers. Everything else is in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import setup

setup(ext_modules=cythonize("cellweave/engine/solve/*.pyx", build_dir="build"))
