"""Every public call and every command, on inputs of several sizes, beside its nearest peer."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import geff
import numpy as np
import pandas as pd
from scipy.interpolate import RBFInterpolator

import cellweave
from bench import interface_peers as peers
from bench.data import data_folder, if_present
from bench.harness import Rows, fastest, scratch, timed
from bench.interface_cases import SIZES, Case
from bench.library_descriptors import describe_with_libraries
from bench.pages import show
from bench.section_peers import trackpy_links
from cellweave.adapters import laptrack, motile, trackpy
from cellweave.engine import match

# A name and our job, then the peer's name and its job if there is one.
Race = tuple[Any, ...]
# A row's first columns, and the jobs to time: ours, and then any peer's.
Entry = tuple[dict[str, Any], list[Callable[[], Any]]]


def _linking(case: Case) -> Iterator[Race]:
    sections, culture = case.tissue.cells, case.culture.cells
    by_trackpy = "trackpy", partial(peers.trackpy_link, sections)
    by_laptrack = "LapTrack", partial(peers.laptrack_link, culture)
    yield (
        "`match`",
        partial(match, *case.pair),
        "trackpy",
        partial(trackpy_links, *case.pair, peers.SECTION_RADIUS),
    )
    yield "`match`, unrelated sections", partial(match, case.pair[0], case.stranger)
    two = "LapTrack", partial(peers.laptrack_link, culture[culture["frame"] < 2])
    yield "`match`, with divisions", partial(match, *case.frame_pair, divisions=True), *two
    yield "`profile_match`", partial(cellweave.profile_match, *case.pair)
    yield "`link_sections`, a table", partial(cellweave.link_sections, sections), *by_trackpy
    by_masks = "scikit-image and trackpy", lambda: peers.trackpy_link(peers.measure(case.section_masks))
    yield "`link_sections`, masks", partial(cellweave.link_sections, case.section_masks), *by_masks
    yield "`link_timelapse`, a table", partial(cellweave.link_timelapse, culture), *by_laptrack
    by_masks = "scikit-image and LapTrack", lambda: peers.laptrack_link(peers.measure(case.masks))
    yield "`link_timelapse`, masks", partial(cellweave.link_timelapse, case.masks), *by_masks
    yield "The same, embedded", partial(cellweave.link_timelapse, case.masks, images=case.images, embed=True)
    by_radius = "trackpy", partial(peers.trackpy_link, culture, peers.FRAME_RADIUS)
    yield "`adapters.trackpy.link`", partial(trackpy.link, culture), *by_radius
    yield "`adapters.laptrack.align`", partial(laptrack.align, culture)
    yield "`adapters.motile.candidate_graph`", partial(motile.candidate_graph, culture)
    for name, tracks, peer in (
        ("sections", case.stack, by_trackpy),
        ("a time-lapse", case.lineage, by_laptrack),
    ):
        job = partial(cellweave.correct, tracks, forbidden=tracks.links.iloc[:1, :4])
        yield f"`correct`, {name}", job, f"{peer[0]}, anew", peer[1]


def _results(case: Case) -> Iterator[Race]:
    stack, lineage, folder, new = case.stack, case.lineage, case.folder, case.output
    tables = {"cells": stack.cells, "links": stack.links, "tracks": stack.tracks}
    by_pandas = "pandas", lambda: [table.to_csv(new(), index=False) for table in tables.values()]
    yield "`Tracks.save`", lambda: stack.save(new()), *by_pandas
    by_pandas = "pandas", lambda: [pd.read_csv(folder / f"stack/{name}.csv") for name in tables]
    yield "`Tracks.load`", partial(cellweave.Tracks.load, folder / "stack"), *by_pandas
    yield "`to_networkx`", lineage.to_networkx, "networkx", partial(peers.as_graph, lineage)
    yield "`to_napari`", lineage.to_napari
    by_map = "scikit-image and tifffile", lambda: peers.write_ctc(lineage, folder / "masks", new())
    yield "`export`, ctc", lambda: lineage.export("ctc", new()), *by_map
    by_graph = "geff and networkx", lambda: geff.write(peers.as_graph(lineage), new(".geff"))
    yield "`export`, geff", lambda: lineage.export("geff", new()), *by_graph
    yield "`export`, trackmate", lambda: lineage.export("trackmate", new())
    by_writer = "ome-zarr-py", lambda: peers.write_zarr(folder / "sections", new())
    yield "`export`, zarr", lambda: stack.export("zarr", new()), *by_writer
    yield "`evaluate`, a table", partial(cellweave.evaluate, lineage, case.culture.truth)
    by_library = "py-ctcmetrics", partial(peers.ctc_scores, folder / "ctc", folder / "truth")
    yield "`evaluate`, masks", partial(cellweave.evaluate, lineage, folder / "truth"), *by_library
    by_chain = (
        "Chained affine maps and pandas",
        partial(peers.chain_and_average, case.marked_stack, case.marked),
    )
    yield "`reconstruct`", partial(cellweave.reconstruct, case.marked_stack), *by_chain


def _images(case: Case) -> Iterator[Race]:
    mask, image, transform, (start, end) = case.masks[0], case.images[0], case.transform, case.matched
    by_recipe = "scikit-image", lambda: list(map(peers.watershed, case.images[:2]))
    yield (
        "`segment`, two frames",
        lambda: list(cellweave.segment(case.images[:2], method="nuclei").masks),
        *by_recipe,
    )
    by_loop = "mahotas, pyefd and scikit-image", partial(describe_with_libraries, mask, image, 16)
    yield "`describe_cells`, one frame", partial(cellweave.describe_cells, [mask], images=[image]), *by_loop
    images = case.nucleus.images
    yield "`register`", partial(cellweave.register, images), "pystackreg", partial(peers.stackreg, images)
    by_spline = "SciPy's thin-plate spline", lambda: RBFInterpolator(start, end, 20, 100.0)(start)
    yield (
        "`fit_transform`, and moving its points",
        lambda: cellweave.fit_transform(start, end)(start),
        *by_spline,
    )
    for name, order in ("apply_to_image", 1), ("apply_to_labels", 0):
        section = case.section_masks[0]
        by_warp = "scikit-image", partial(peers.warp, section, transform, order)
        yield f"`{name}`", partial(getattr(transform, name), section), *by_warp


def _run(*words: Any, **settings: str) -> None:
    command = [sys.executable, "-m", *map(str, words)]
    subprocess.run(
        command, env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | settings, capture_output=True, check=True
    )


def _commands(case: Case) -> Iterator[tuple[Any, ...]]:
    """A name, our command, and the peer's script if there is one."""

    def ours(line: str, output: bool = True) -> Callable[[], None]:
        words = [case.folder / word[1:] if word[0] == "@" else word for word in line.split()]
        # `true` stands in for a browser.
        return lambda: _run("cellweave", *words, *["-o", case.output()] * output, BROWSER="true")

    def script(name: str, source: str) -> Callable[[], None]:
        return lambda: _run("bench.interface_peers", name, case.folder / source, case.output())

    yield "`--help`", ours("--help", False)
    yield "`demo`", ours("demo")
    yield "`sections`, a table", ours("sections @sections.csv"), script("table", "sections.csv")
    yield "`sections`, masks", ours("sections @sections"), script("sections", "sections")
    yield "`timelapse`, masks", ours("timelapse @masks"), script("timelapse", "masks")
    yield "`segment`", ours("segment @images --method nuclei"), script("segment", "images")
    features = ours("features @masks/00.tif --images @images/00.tif")
    yield "`features`, one frame", features, script("features", "masks")
    yield "`register`", ours("register @nucleus"), script("register", "nucleus")
    yield "`evaluate`", ours("evaluate @lineage --truth @truth", False), script("evaluate", "ctc")
    yield "`correct`", ours("correct @stack @corrections.csv"), script("table", "sections.csv")
    yield "`reconstruct`", ours("reconstruct @stack")
    for name, result in ("ctc", "lineage"), ("geff", "lineage"), ("trackmate", "lineage"), ("zarr", "stack"):
        yield f"`export`, {name}", ours(f"export @{result} --format {name}")
    yield "`view`", ours("view @stack", False)


def _calls(case: Case) -> Iterator[Entry]:
    for name, job, *peer in chain(_linking(case), _results(case), _images(case)):
        yield {"Call": name, "Peer": peer[0] if peer else None}, [job, *peer[1:]]


def _table(
    entries: Callable[[Case], Iterable[Entry]], sizes: Iterable[str], unit: float, budget: float
) -> Rows:
    """Each cell holds our time and, after a slash, the peer's. The smallest case goes first, and compiles."""
    rows: dict[int, dict[str, Any]] = {}
    for size in sizes:
        with scratch() as folder:
            for place, (names, jobs) in enumerate(entries(Case(size, folder))):
                if place not in rows:
                    rows[place] = names
                    for warming in jobs:
                        warming()
                rows[place][size] = " / ".join(show(fastest(job, 30, budget)[0] / unit) for job in jobs)
    return iter(rows.values())


def calls() -> Rows:
    return _table(_calls, SIZES, 1e-3, 0.4)


def commands() -> Rows:
    """Not on the tiny input, which takes as long as the usual one: both are mostly Python's start."""

    def entries(case: Case) -> list[Entry]:
        return [({"Command": name}, jobs) for name, *jobs in _commands(case)]

    return _table(entries, ["Usual", "Tenfold"], 1.0, 1.5)


def first_runs() -> Rows:
    """With an empty cache of kernels, and then with the cache that this left."""
    with scratch() as folder:
        Case("Usual", folder)
        jobs = {}
        with if_present():
            rois = sorted(data_folder("ultraplex").glob("*_rois.zip"))
            jobs["`sections` on the nine Ultraplex ROI sets"] = ["sections", *rois]
        jobs |= {
            "`timelapse` on the usual masks": ["timelapse", folder / "masks"],
            "`register` on the usual nucleus": ["register", folder / "nucleus"],
        }
        for name, words in jobs.items():
            cache = str(folder / f"kernels-{words[0]}")
            runs = [
                partial(_run, "cellweave", *words, "-o", f"{cache}-{k}", NUMBA_CACHE_DIR=cache)
                for k in range(4)
            ]
            first, *later = (timed(run)[0] for run in runs)
            yield {"Command": name, "First run, s": first, "Later runs, s": float(np.median(later))}
