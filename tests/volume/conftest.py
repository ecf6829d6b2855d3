import pandas as pd
import pytest
import tifffile

from cellweave.evaluation.render import render
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.inputs.opening import open_frames
from cellweave.pipeline.result.tracks import Tracks


@pytest.fixture(scope="session")
def tissue():
    return simulate_tissue(120, 5, turn=True, missed=0.03, seed=1)


@pytest.fixture(scope="session")
def rendering(tissue):
    return render(tissue)


@pytest.fixture
def mask_files(rendering, tmp_path):
    (tmp_path / "masks").mkdir()
    files = [tmp_path / "masks" / f"s{index}.tif" for index in range(len(rendering.masks))]
    for file, mask in zip(files, rendering.masks, strict=True):
        tifffile.imwrite(file, mask, compression="zlib")
    return files


@pytest.fixture
def with_links():
    """A result from known links, so that what follows linking is tested alone."""

    def make(inputs, links, mode="sections", **options):
        frames = open_frames(inputs, **options)
        columns = ["source_frame", "source_label", "target_frame", "target_label"]
        links = pd.DataFrame(links, columns=columns).assign(probability=0.9)
        return Tracks.from_links(frames.table(), links, {"mode": mode, **frames.describe()})

    return make
