import json

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image
from registration.scenes import MARKS, pose, tissue

from cellweave.cli import main
from cellweave.errors import InputError
from cellweave.pipeline.warps.registration import Registration

TRUTH = pose(0.1)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grey = (255 * tissue(0)).astype(np.uint8)
    Image.fromarray(np.dstack([grey, grey // 2, 255 - grey // 3])).save("s0.png")
    Image.fromarray(TRUTH.apply_to_image(grey, (140, 130))).save("s1.png")
    Image.fromarray(0 * grey).save("s2.png")
    y, x = np.vstack([TRUTH(MARKS), [[-50, 900]]]).T
    pd.DataFrame({"note": "a", "frame": 1, "Y": y, "X": x}).to_csv(
        "points.csv", index=False, sep=";", decimal=","
    )
    return tmp_path


def test_everything_is_written_and_the_failed_frame_is_named(folder, capsys):
    assert main(["register", "s0.png", "s1.png", "s2.png", "-o", "out", "--points", "points.csv"]) == 0
    said = capsys.readouterr().out
    assert "Frame 2 ('s2') failed to align" in said and "1 of the points lie outside" in said
    points = pd.read_csv("out/points.csv")
    assert list(points.columns) == ["note", "frame", "Y", "X"] and np.isfinite(points["X"]).all()
    np.testing.assert_allclose(points[["Y", "X"]][:-1], MARKS, atol=0.4)
    stack = tifffile.imread("out/registered.tif")
    assert stack.shape == (3, 128, 128, 3) and stack.dtype == np.uint8 and not stack[2].any()
    assert np.abs(stack[1, 30:98, 30:98, 0] / 1 - stack[0, 30:98, 30:98, 0]).mean() < 3
    assert Image.open("out/before_after.png").mode == "RGB"
    loaded = Registration.load("out")
    assert loaded.aligned == [True, True, False]
    np.testing.assert_allclose(loaded.transforms[1](TRUTH(MARKS)), points[["Y", "X"]][:-1])

    record = json.loads((folder / "out/registration.json").read_text())
    (folder / "out/registration.json").write_text(json.dumps(record | {"format_version": 9}))
    with pytest.raises(InputError, match="upgrade"):
        Registration.load("out")


def test_channels_and_masks_keep_their_values(folder):
    image = (np.stack([tissue(0), tissue(1)]) * 60000).astype(np.uint16)
    tifffile.imwrite(
        "stack.tif", np.stack([image, np.roll(image, 3, 2)]), imagej=True, metadata={"axes": "TCYX"}
    )
    mask = np.zeros((128, 128), np.int64)
    mask[30:60, 30:90], mask[60:90, 30:90] = 2**40, 5
    tifffile.imwrite("masks.tif", np.stack([mask, np.roll(mask, 3, 1)]))
    assert main(["register", "stack.tif", "--masks", "masks.tif", "-o", "out"]) == 0
    stack = tifffile.imread("out/registered.tif")
    np.testing.assert_array_equal(stack[0], image)
    np.testing.assert_allclose(stack[1, :, 30:90, 30:90], image[:, 30:90, 30:90], atol=300)
    np.testing.assert_array_equal(tifffile.imread("out/registered_masks.tif"), [mask, mask])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["s0.png", "s2.png"], "nothing could be aligned"),
        (["s0.png"], "at least two frames"),
        (
            ["s0.png", "s1.png", "--points", "late.csv"],
            "line 3, column 'frame': expected a frame from 0 to 1",
        ),
        (["s0.png", "s1.png", "--steps", "5"], "need the method network"),
    ],
)
def test_a_refusal_writes_nothing(folder, capsys, arguments, message):
    (folder / "late.csv").write_text("frame,y,x\n0,1,1\n7,2,2\n")
    assert main(["register", *arguments, "-o", "out"]) == 1
    assert message in capsys.readouterr().err and not (folder / "out").exists()
