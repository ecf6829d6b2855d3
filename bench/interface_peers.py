"""What a user of other libraries would write in place of our calls and commands.

Each imports only what it needs, so that `python -m bench.interface_peers NAME INPUT OUTPUT` starts fairly.
"""

import sys
from pathlib import Path

# In pixels, for the simulators' cells. These radii link nearly all of them.
SECTION_RADIUS, FRAME_RADIUS = 4.0, 15.0


def read_images(folder: Path) -> list:
    import tifffile

    return [tifffile.imread(file) for file in sorted(folder.glob("*.tif"))]


def measure(masks):
    import pandas as pd
    from skimage.measure import regionprops_table

    tables = [
        pd.DataFrame(regionprops_table(mask, properties=["label", "area", "centroid"])) for mask in masks
    ]
    cells = pd.concat([table.assign(frame=index) for index, table in enumerate(tables)], ignore_index=True)
    return cells.rename(columns={"centroid-0": "y", "centroid-1": "x"})


def trackpy_link(cells, radius: float = SECTION_RADIUS):
    import trackpy

    trackpy.quiet()
    return trackpy.link(cells, radius, ["y", "x"])


def laptrack_link(cells):
    """A table of links, through its array call: its table call is several times slower."""
    import pandas as pd
    from laptrack import LapTrack

    tracker = LapTrack(cutoff=FRAME_RADIUS**2, splitting_cutoff=FRAME_RADIUS**2, gap_closing_cutoff=False)
    graph = tracker.predict([frame.to_numpy() for _, frame in cells.groupby("frame")[["y", "x"]]])
    return pd.DataFrame([(*source, *target) for source, target in graph.edges])


def watershed(image):
    """The recipe in scikit-image's gallery, with the nuclei's size given."""
    import numpy as np
    from scipy import ndimage
    from skimage import feature, filters, segmentation

    smooth = filters.gaussian(image, 1.5)
    inside = smooth > filters.threshold_otsu(smooth)
    depth = ndimage.distance_transform_edt(inside)
    peaks, seeds = feature.peak_local_max(depth, 7), np.zeros(image.shape, np.int32)
    seeds[tuple(peaks.T)] = np.arange(1, len(peaks) + 1)
    return segmentation.watershed(-depth, seeds, mask=inside)


def stackreg(images):
    import numpy as np
    from pystackreg import StackReg

    return StackReg(StackReg.AFFINE).register_transform_stack(np.array(images), reference="previous")


def warp(image, transform, order: int):
    """With the field known at every 16th pixel, which spares scikit-image most of its cost."""
    import numpy as np
    from skimage.transform import resize, warp

    coarse = transform.inverse()(np.moveaxis(np.mgrid[: image.shape[0] : 16, : image.shape[1] : 16], 0, -1))
    field = np.array([resize(coarse[..., axis], image.shape, order=1, mode="edge") for axis in range(2)])
    return warp(image, field, order=order, preserve_range=True)


def chain_and_average(tracks, cells):
    """Fit each section to the one before it by an affine map, and average each track."""
    import numpy as np

    points, frame = cells[["y", "x"]].to_numpy(copy=True), cells["frame"].to_numpy()
    for section in tracks.frames[1:]:
        links = frame[tracks.target] == section
        start = np.column_stack([points[tracks.target[links]], np.ones(links.sum())])
        fit = np.linalg.lstsq(start, points[tracks.source[links]])[0]
        points[frame == section] = points[frame == section] @ fit[:2] + fit[2]
    placed = cells.assign(y=points[:, 0], x=points[:, 1])
    return (
        placed.groupby("track_id").mean().join(placed.pivot(index="track_id", columns="frame", values="area"))
    )


def write_ctc(tracks, masks: Path, folder: Path) -> None:
    import tifffile
    from skimage.util import map_array

    folder.mkdir()
    for (index, cells), mask in zip(tracks.cells.groupby("frame"), read_images(masks), strict=True):
        ids = map_array(mask, cells["label"].to_numpy(copy=True), cells["track_id"].to_numpy("uint16"))
        tifffile.imwrite(
            folder / f"mask{index:03}.tif", ids, compression="zlib", compressionargs={"level": 1}
        )


def write_zarr(masks: Path, path: Path) -> None:
    import numpy as np
    import zarr
    from ome_zarr.writer import write_image, write_labels

    labels, group = np.array(read_images(masks)), zarr.open_group(path, mode="w")
    write_image((labels > 0).view(np.uint8), group, axes="zyx")
    write_labels(labels, group, "cells", axes="zyx")


def as_graph(tracks):
    import networkx

    edges = tracks.links.assign(source=tracks.source, target=tracks.target)
    graph = networkx.from_pandas_edgelist(edges, edge_attr="probability", create_using=networkx.DiGraph)
    graph.add_nodes_from(tracks.cells.drop(columns="mask_fault").to_dict("index").items())
    return graph


def ctc_scores(result: Path, truth: Path):
    from contextlib import redirect_stdout

    from ctc_metrics.scripts.evaluate import evaluate_sequence

    with redirect_stdout(None):
        return evaluate_sequence(str(result), str(truth), ["TRA", "DET", "LNK"], threads=1)


def _script(name: str, source: Path, output: Path) -> None:
    if name == "table":
        import pandas as pd

        trackpy_link(pd.read_csv(source)).to_csv(output)
    elif name in ("sections", "timelapse"):
        (trackpy_link if name == "sections" else laptrack_link)(measure(read_images(source))).to_csv(output)
    elif name == "evaluate":
        ctc_scores(source, source.with_name("truth"))
    elif name == "features":
        import pandas as pd

        from bench.library_descriptors import describe_with_libraries

        mask, image = (read_images(source.with_name(kind))[0] for kind in ("masks", "images"))
        pd.DataFrame(describe_with_libraries(mask, image, 16)).to_csv(output)
    else:
        import tifffile

        images = read_images(source)
        found = stackreg(images) if name == "register" else list(map(watershed, images))
        tifffile.imwrite(output, found, compression="zlib", photometric="minisblack")


if __name__ == "__main__":
    _script(sys.argv[1], *map(Path, sys.argv[2:]))
