"""The engine inside someone else's program."""

import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from section_pairs import link_set, tissue_pair

from cellweave._runtime import run_chunks, thread_map
from cellweave.engine import Cells, match


@pytest.fixture(scope="module")
def pair():
    return tissue_pair(6000, turn=True)[:2]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_a_child_of_a_process_that_used_the_pool(pair, method):
    expected = link_set(match(*pair, threads=2))
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert link_set(pool.apply_async(match, pair, {"threads": 2}).get(120)) == expected


def test_from_several_threads_at_once(pair):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: link_set(match(*pair, threads=2)), range(8)))
    assert results == [link_set(match(*pair))] * 8


def test_it_is_silent_light_and_obeys_one_thread():
    script = """
import logging, sys, threading, numpy as np
from cellweave.engine import Cells, match
def state():
    return np.geterr(), np.random.get_state()[1].sum(), logging.root.handlers[:], threading.active_count()
before, cells = state(), Cells(np.random.default_rng(0).random((9000, 2)))
assert len(match(cells, cells, threads=1).source) == 9000
assert state() == before and not {"pandas", "torch"} & set(sys.modules)
"""
    run = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], capture_output=True, text=True, check=False
    )
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


def test_the_callers_arrays_stay_as_they_were(pair):
    points = [cells.points.copy() for cells in pair]
    frozen = np.asfortranarray(points[0])
    frozen.flags.writeable = False
    assert len(match(Cells(frozen), Cells(points[1])).source) > 5000
    np.testing.assert_array_equal(points[1], pair[1].points)


def test_an_interrupt_drops_the_chunks_that_wait():
    done = []

    def chunk(begin, end):
        if threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt
        time.sleep(0.05)
        done.append(begin)

    with pytest.raises(KeyboardInterrupt):
        run_chunks(chunk, 1000, threads=2, grain=1)
    assert len(done) < 60


def test_thread_map_keeps_order_and_reads_only_a_little_ahead():
    taken = []
    results = thread_map(abs, (taken.append(k) or -k for k in range(1000)), 2)
    assert [next(results) for _ in range(5)] == [0, 1, 2, 3, 4] and len(taken) < 10
