"""Time, memory and counts for each stage of the engine.

Tracing memory slows the code that it watches, so the work is done once for times and once for memory.
"""

import json
import time
import tracemalloc
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from numpy.typing import ArrayLike

from cellweave._runtime import thread_count
from cellweave.engine import Cells, Cue, Overlaps, match
from cellweave.engine.links import Observer

if TYPE_CHECKING:
    from cellweave.pipeline.result.tracks import Tracks

FORMAT_VERSION = 1
# These say how well a stage converged, so over several calls the worst counts. All others add up.
_WORST = ("rounds", "last_change", "gap")

Job = Callable[[Observer], Any]


@dataclass
class Stage:
    calls: int = 0
    seconds: float = 0.0
    peak_bytes: int = 0  # held by Python and NumPy, beyond what was held as the job began
    counts: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Profile:
    """`print` gives a table."""

    stages: dict[str, Stage]
    threads: int
    run_seconds: dict[str, float] = field(default_factory=dict)  # the steps of the run that was profiled
    missing: list[str] = field(default_factory=list)  # what the run had, and the profile had not

    def to_json(self) -> str:
        stages = [{"name": name, **vars(stage)} for name, stage in self.stages.items()]
        record = {"format_version": FORMAT_VERSION, "threads": self.threads, "stages": stages}
        record["run_seconds"] = self.run_seconds
        return json.dumps(record, indent=1, default=lambda number: number.item()) + "\n"

    def __str__(self) -> str:
        total = sum(stage.seconds for stage in self.stages.values())
        lines = [f"{'stage':<18}{'calls':>6}{'ms':>11}{'share':>7}{'peak MB':>9}  counts"]
        for name, stage in self.stages.items():
            counts = ", ".join(
                f"{key} {value:{'.3g' if isinstance(value, float) else ','}}"
                for key, value in stage.counts.items()
            )
            figures = (
                f"{stage.seconds * 1e3:>11,.2f}{stage.seconds / total:>7.0%}{stage.peak_bytes / 1e6:>9,.2f}"
            )
            lines.append(f"{name:<18}{stage.calls:>6}{figures}  {counts}".rstrip())
        lines.append(f"{'engine':<24}{total * 1e3:>11,.2f}")
        lines += [
            f"{'run: ' + name:<24}{seconds * 1e3:>11,.2f}" for name, seconds in self.run_seconds.items()
        ]
        lines += [f"Profiled without some of the run's evidence. {missing}" for missing in self.missing]
        return "\n".join(lines)


class MatchOptions(TypedDict, total=False):
    """The keywords of `match`, less `on_stage`."""

    prior: ArrayLike | None
    forced: ArrayLike | None
    forbidden: ArrayLike | None
    divisions: bool
    overlaps: Overlaps | None
    cues: Sequence[str | Cue]
    without: Collection[str]
    candidates: ArrayLike | None
    keep_candidates: bool
    threads: int | None


def profile_match(source: Cells, target: Cells, **options: Unpack[MatchOptions]) -> Profile:
    """Profile `match(source, target, **options)`, after one untimed call that loads the compiled code.

    Parameters
    ----------
    source, target
        The cells of the two sections.
    **options
        Any keyword of `match` but `on_stage`.

    Returns
    -------
    Profile
        Each stage's time, memory and counts. Print it, or call `to_json`.
    """
    return _profile(
        [lambda observer: match(source, target, on_stage=observer, **options)], options.get("threads")
    )


def profile_run(tracks: "Tracks", threads: int | None = None) -> Profile:
    """Profile the engine with the run's cues: a whole time-lapse, or each pair by its centroids."""
    from cellweave.pipeline.review.evidence import Evidence

    def job(solve: Callable[..., Any]) -> Job:
        return lambda observer: solve(on_stage=observer)

    evidence, count = Evidence(tracks, threads), len(tracks.frames)
    if evidence.timelapse:
        solves = [evidence.movie((0, count - 1))]
    else:
        solves = list(map(evidence.by_centroids, pairwise(range(count))))
    timings = dict(tracks.run.get("timings", {}))
    return replace(_profile(list(map(job, solves)), threads), run_seconds=timings, missing=evidence.missing)


def _profile(jobs: Sequence[Job], threads: int | None) -> Profile:
    stages: dict[str, Stage] = {}
    for job in jobs[:1]:
        job(lambda *_: None)
    for measure in _time, _trace:
        for job in jobs:
            measure(job, stages)
    return Profile(stages, thread_count(threads))


def _time(job: Job, stages: dict[str, Stage]) -> None:
    ends: list[tuple[str, dict[str, float], float]] = [("", {}, time.perf_counter())]
    job(lambda name, counts: ends.append((name, counts, time.perf_counter())))
    for (_, _, start), (name, counts, end) in pairwise(ends):
        stage = stages.setdefault(name, Stage())
        stage.calls += 1
        stage.seconds += end - start
        for key, value in counts.items():
            before = stage.counts.get(key, 0)
            stage.counts[key] = max(value, before) if key in _WORST else before + value


def _trace(job: Job, stages: dict[str, Stage]) -> None:
    def observe(name: str, _: dict[str, float]) -> None:
        stages[name].peak_bytes = max(stages[name].peak_bytes, tracemalloc.get_traced_memory()[1] - held)
        tracemalloc.reset_peak()

    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        job(observe)
    finally:
        if not was_tracing:
            tracemalloc.stop()
