"""The cache of compiled kernels, in a copy of the package that has one small kernel more."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cellweave

KERNEL = """
from cellweave._runtime import kernel
from cellweave.called import factor

@kernel
def scaled(x):
    return factor() * x
"""
CALLED = "from cellweave._runtime import helper\n\n@helper\ndef factor():\n    return {}\n"
SCRIPT = "from cellweave.calling import scaled; print(scaled(1), sum(scaled.stats.cache_hits.values()))"


@pytest.fixture
def run(tmp_path):
    package = tmp_path / "cellweave"
    package.mkdir()
    for name in "__init__", "_version", "_runtime", "_kernel_cache":
        shutil.copy(Path(cellweave.__file__).with_name(f"{name}.py"), package)
    (package / "calling.py").write_text(KERNEL)

    def run(factor):
        """What the kernel gives, and whether it came from the cache."""
        (package / "called.py").write_text(CALLED.format(factor))
        settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run(
            [sys.executable, "-c", SCRIPT],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            check=True,
        )
        assert not done.stderr
        return tuple(map(int, done.stdout.split()))

    return run


def test_a_change_to_a_called_function_recompiles_and_replaces_the_file(run, tmp_path):
    assert [run(2), run(2), run(3), run(3)] == [(2, 0), (2, 1), (3, 0), (3, 1)]
    assert len(list(tmp_path.rglob("*.nbc"))) == 1


def test_an_emptied_or_unwritable_file_means_a_recompile(run, tmp_path):
    run(2)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(b"")
    assert [run(2), run(2)] == [(2, 0), (2, 1)]
    file.unlink()
    file.mkdir()  # Permissions would not stop root.
    assert run(2) == (2, 0)
