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
    parser.add_argument("--channels", type=int, nargs="+", metavar="N", help="from 0 (default: all)")
    parser.add_argument("--diameter", type=float, metavar="PIXELS", help="of a cell (default: automatic)")
    options.add_threads(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from cellweave.io.atomic import check_folder, output_folder
    from cellweave.io.images.sequence import open_images
    from cellweave.io.images.tiff_output import write_mask
    from cellweave.pipeline.inputs.segmentation import segment
    from cellweave.pipeline.work.progress import progress_bar

    check_folder(arguments.output, "masks", arguments.images)
    images = open_images(arguments.images)
    chosen = {
        name: getattr(arguments, name) for name in ("method", "model", "channels", "diameter", "threads")
    }
    masks, method = segment(images, **chosen)
    print(f"Segmenting {len(images)} {images.ndim}D frames with {method}.", flush=True)
    print_assumptions(images.notes("Order"))
    counts = []
    with output_folder(arguments.output, "masks", images.paths) as stage:
        for index, mask in enumerate(progress_bar(masks, len(images), "Segmenting", True)):
            # The number in front keeps the frames in the order given, whatever their names.
            write_mask(stage / f"{index:04}_{images.names[index]}.tif", mask, images.calibration(index))
            counts.append(int(mask.max()))
    spread = f"{min(counts):,} to {max(counts):,} a frame, median {np.median(counts):,.0f}"
    print(f"Wrote {sum(counts):,} cells ({spread}) to {arguments.output}.")
