"""Find the cells in raw images, with Cellpose or a weight-free nucleus segmenter."""

import argparse
from pathlib import Path

from cellweave.cli import options
from cellweave.cli.summary import print_assumptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="a stack, files or a folder")
    options.add_output(parser, what="the folder for the label images, one a frame")
    parser.add_argument(
        "--method", choices=["cellpose", "nuclei"], help="default: Cellpose if it is installed, else nuclei"
    )
    parser.add_argument("--model", metavar="NAME|FILE", help="a built-in Cellpose model, or your own weights")
    what = "by name, or by number from 0 (default: the nuclear stain)"
    parser.add_argument("--channels", nargs="+", metavar="NAME|N", help=what)
    parser.add_argument("--diameter", type=float, metavar="PIXELS", help="of a cell (default: automatic)")
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from cellweave.io.atomic import check_folder
    from cellweave.io.images.sequence import open_images
    from cellweave.pipeline.inputs.segmentation import Segmenter

    check_folder(arguments.output, "masks", arguments.images)
    images = open_images(arguments.images)
    chosen = {
        name: getattr(arguments, name) for name in ("method", "model", "channels", "diameter", "threads")
    }
    segmenter = Segmenter(images, **chosen)
    print(f"Segmenting {len(images)} {images.ndim}D frames with {segmenter.method}.", flush=True)
    print_assumptions(images.notes("Order"))
    counts = segmenter.save(arguments.output, progress=True)
    print_assumptions(segmenter.notes)
    spread = f"{min(counts):,} to {max(counts):,} a frame, median {np.median(counts):,.0f}"
    print(f"Wrote {sum(counts):,} cells ({spread}) to {arguments.output}. Check overlay.jpg there.")
