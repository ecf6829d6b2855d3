"""What the verbs `sections` and `timelapse` share."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from cellweave.cli import options
from cellweave.cli.embed_options import add_embed_arguments, embed_settings
from cellweave.cli.summary import summary

if TYPE_CHECKING:
    from cellweave.pipeline.result.tracks import Tracks


def add_linking_arguments(parser: argparse.ArgumentParser) -> None:
    what = "label images, ImageJ ROI sets or tables of cells: a stack, files or a folder"
    parser.add_argument("inputs", type=Path, nargs="+", metavar="INPUT", help=what)
    options.add_output(parser, what="the result folder")
    options.add_images(parser)
    what = "columns of the table, such as a marker or a class, that help to tell cells apart"
    parser.add_argument("--cues", nargs="+", default=(), metavar="COLUMN", help=what)
    add_embed_arguments(parser)
    parser.add_argument("--registration", type=Path, metavar="DIR", help="a folder from `cellweave register`")
    options.add_spacing(parser)
    options.add_threads(parser)
    what = "then run the engine again for each stage's time, memory and counts; also writes profile.json"
    parser.add_argument("--profile", action="store_true", help=what)


def link_and_save(link: Callable[..., "Tracks"], arguments: argparse.Namespace) -> None:
    from cellweave.io.atomic import check_folder, output_folder

    start = time.perf_counter()
    check_folder(arguments.output, "result", arguments.inputs)
    tracks = link(
        arguments.inputs,
        images=arguments.images,
        cues=arguments.cues,
        embed=embed_settings(arguments),
        registration=arguments.registration,
        spacing=arguments.spacing,
        threads=arguments.threads,
        progress=True,
    )
    tracks.run.setdefault("timings", {})["total"] = time.perf_counter() - start
    if arguments.profile:
        from cellweave.pipeline.review.profiling import profile_run

        profile = profile_run(tracks, arguments.threads)
        with output_folder(arguments.output, "result", arguments.inputs + (arguments.images or [])) as stage:
            tracks.write(stage, threads=arguments.threads)
            (stage / "profile.json").write_text(profile.to_json())
        print(profile, end="\n\n")
    else:
        tracks.save(arguments.output, threads=arguments.threads)
    print(summary(tracks))
    print(
        f"Wrote {arguments.output} in {time.perf_counter() - start:.1f} s. Open report.html there to see it."
    )
