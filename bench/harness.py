"""Timing, memory, tables and case makers, shared by the benchmarks."""

import importlib
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

Result = TypeVar("Result")

SHARED = Path(__file__).resolve().parents[2] / "shared"


def timed(function: Callable[[], Result]) -> tuple[float, Result]:
    """Seconds for one call, and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def warm_time(function: Callable[[], Result], repeats: int = 5, budget: float = 2.0) -> tuple[float, Result]:
    """The best of up to `repeats` calls after an untimed one, stopping once `budget` seconds are spent."""
    result = function()
    times: list[float] = []
    while len(times) < repeats and sum(times) < budget:
        times.append(timed(function)[0])
    return min(times), result


def _call_and_measure(function: Callable[..., Result], arguments: tuple[Any, ...]) -> tuple[float, Result]:
    result = function(*arguments)
    # Not ru_maxrss, which a child inherits from its parent.
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) * 1024 / 1e6, result


def peak_memory(function: Callable[..., Result], *arguments: Any) -> tuple[float, Result]:
    """Peak megabytes of a fresh Linux process that calls a module-level function, and its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call_and_measure, function, arguments).result()


def markdown_table(rows: Iterable[Mapping[str, Any]]) -> str:
    """One column a key, in order of first appearance. Floats get four significant digits."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))

    def show(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return "" if value is None else str(value)

    lines = [columns, ["---"] * len(columns), *([show(row.get(key)) for key in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def case_maker(name: str) -> ModuleType:
    """Import `section_cases`, `timelapse_cases` or `nucleus_cases` from beside the real data."""
    tools = SHARED / "tools"
    if not tools.is_dir():
        raise SystemExit(f"this benchmark needs the real data and its case makers in {SHARED}")
    if str(tools) not in sys.path:
        sys.path.append(str(tools))
    return importlib.import_module(name)
