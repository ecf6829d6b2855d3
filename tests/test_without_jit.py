"""Every kernel also runs as plain Python, where NumPy checks each index, and gives the same result."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from kernel_jobs import JOBS

ROOT = Path(__file__).parents[1]


def test_every_kernel_gives_the_same_as_plain_python():
    run = subprocess.run(
        [sys.executable, Path(__file__).with_name("kernel_jobs.py")],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "NUMBA_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    results, never_called = pickle.loads(run.stdout)
    assert never_called == set()
    for job, slow in zip(JOBS, results, strict=True):
        fast = job()
        assert np.size(fast) > 0, job.__name__
        np.testing.assert_allclose(slow, fast, rtol=1e-3, atol=0.02, err_msg=job.__name__)
