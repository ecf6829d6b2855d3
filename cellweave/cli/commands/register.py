"""Align the images of a time-lapse, or sections in any stain and pose, to a reference."""

import argparse
import time
from pathlib import Path

from cellweave.cli import options
from cellweave.cli.summary import print_assumptions
from cellweave.errors import InputError
from cellweave.registration.settings import METHODS, REGULARISERS, SIZES, NetworkSettings

_MOST_NAMED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="a stack, files or a folder")
    options.add_output(parser)
    parser.add_argument(
        "--masks", type=Path, nargs="+", metavar="PATH", help="what to align, one mask a frame"
    )
    parser.add_argument(
        "--points", type=Path, metavar="FILE.csv", help="frame, (z,) y, x to carry along; not used in the fit"
    )
    parser.add_argument(
        "--reference", type=int, default=0, metavar="N", help="the frame to align to (default: 0)"
    )
    parser.add_argument("--method", choices=METHODS, default=METHODS[0], help="default: %(default)s")
    parser.add_argument("--refine", action="store_true", help="follow another method with the default one")
    what = "only turn and shift each frame: remove drift, and leave the cells' own motion"
    parser.add_argument("--rigid", action="store_true", help=what)
    options.add_threads(parser)
    network = parser.add_argument_group("the network (needs the deep extra)")
    network.add_argument("--size", choices=SIZES, help="default: small; the paper's size wants a GPU")
    network.add_argument("--regulariser", choices=REGULARISERS, help="default: bending")
    network.add_argument(
        "--no-affine", dest="affine", action="store_false", default=None, help="the U-Net alone"
    )
    network.add_argument(
        "--steps", type=int, metavar="N", help="of training (default: 600, or 0 with --model)"
    )
    network.add_argument("--model", type=Path, metavar="FILE", help="network.safetensors from an earlier run")


def run(arguments: argparse.Namespace) -> None:
    start = time.perf_counter()
    import numpy as np

    from cellweave.io.atomic import check_folder
    from cellweave.io.images.masks import open_masks
    from cellweave.pipeline.warps.register import open_sequence, register

    others = [path for path in (arguments.points, arguments.model) if path]
    check_folder(arguments.output, "registration", [*arguments.images, *(arguments.masks or []), *others])
    masks = open_masks(arguments.masks, invertible=False) if arguments.masks else None
    images, points = open_sequence(arguments.images, masks), None
    if arguments.points:
        from cellweave.io.tables.files import open_table
        from cellweave.pipeline.warps.points import read_points
        from cellweave.pipeline.warps.reading import pixel_sizes

        points = read_points(open_table(arguments.points, arguments.points), pixel_sizes(images), images.ndim)
    names = ("size", "regulariser", "affine", "steps", "model")
    chosen = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    result = register(
        images,
        masks=masks,
        reference=arguments.reference,
        method=arguments.method,
        refine=arguments.refine,
        rigid=arguments.rigid,
        network=NetworkSettings(**chosen) if chosen else None,
        threads=arguments.threads,
        progress=True,
    )
    failed = [
        f"Frame {index} ({images.names[index]!r}) failed to align: {problem}."
        for index, problem in enumerate(result.problems)
        if problem
    ]
    if len(failed) == len(images) - 1:
        raise InputError(
            " ".join([f"nothing could be aligned to frame {result.reference}.", *failed[:_MOST_NAMED]])
        )
    result.run["assumptions"] += [points.note, *points.table.notes] if points else []
    result.save(arguments.output, points=points, threads=arguments.threads)
    print_assumptions(result.run["assumptions"])
    print(f"Aligned {len(images) - 1 - len(failed)} of {len(images) - 1} frames to frame {result.reference}.")
    print(*failed[:_MOST_NAMED], f"Folded pixels: {max(result.folded):.2%} in the worst frame.", sep="\n")
    if points is not None:
        limit = np.array(result.shapes)[points.frames]
        outside = np.any((points.pixels < -0.5) | (points.pixels > limit), axis=1).sum()
        if outside:
            print(f"{outside:,} of the points lie outside their image; they follow the field at its edge.")
    print(f"Wrote {arguments.output} in {time.perf_counter() - start:.1f} s.")
