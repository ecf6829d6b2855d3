import json
import time
import tracemalloc

import numpy as np
import pytest

from cellweave.cli import main
from cellweave.engine import Cells, match
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.review import profiling


def test_a_profile_counts_what_match_did():
    tissue = simulate_tissue(400, 2, turn=True, missed=0.1, false=0.1, seed=1)
    source, target = (Cells(tissue.points[tissue.rows(frame)]) for frame in (0, 1))
    found, profile = match(source, target, keep_candidates=True), profiling.profile_match(source, target)
    assert profile.stages["candidates"].counts["candidates"] == len(found.candidates.source)
    assert profile.stages["assignment"].counts["links"] == len(found.source)
    assert {"messages", "rounds", "last_change"} <= set(profile.stages["messages"].counts)
    assert not tracemalloc.is_tracing()


def test_time_and_memory_go_to_the_stage_that_took_them(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def job(observer):
        clock[0] += 1
        np.ones(1_000_000)
        observer("large", {"cells": 2, "rounds": 3})
        clock[0] += 5
        observer("slow", {})

    large, slow = profiling._profile([job, job], 1).stages.values()
    assert (large.calls, large.seconds, slow.seconds, large.counts) == (2, 2, 10, {"cells": 4, "rounds": 3})
    assert 8e6 <= large.peak_bytes < 8.1e6 and slow.peak_bytes < 1e5


@pytest.mark.parametrize("verb", ["sections", "timelapse"])
def test_the_option_prints_a_table_and_writes_json(verb, tmp_path, capsys):
    cells = (simulate_tissue(100, 3) if verb == "sections" else simulate_timelapse(40, 4)).cells
    cells.to_csv(tmp_path / "cells.csv", index=False)
    assert main([verb, str(tmp_path / "cells.csv"), "-o", str(tmp_path / "out"), "--profile"]) == 0
    record, lines = json.loads((tmp_path / "out" / "profile.json").read_text()), capsys.readouterr().out
    stages = {stage["name"]: stage for stage in record["stages"]}
    assert stages["assignment"]["counts"]["links"] > 0.5 * len(cells) and "total" in record["run_seconds"]
    assert all(f"\n{name} " in lines and stage["seconds"] > 0 for name, stage in stages.items())
