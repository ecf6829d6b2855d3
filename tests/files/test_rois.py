import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from cellweave.errors import InputError
from cellweave.io.rois import _decode_any, _decode_polygon
from cellweave.pipeline.inputs.opening import open_frames


def box(left, top, width, height, **options):
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]]) + np.array([left, top])
    return ImagejRoi.frompoints(corners, **options)


def test_every_shape_is_measured_in_stored_order(tmp_path):
    ring = [0, 0, 0, 1, 10, 0, 1, 10, 10, 1, 0, 10, 4, 0, 2, 2, 1, 4, 2, 1, 4, 4, 1, 2, 4, 4]
    bounds = {"left": 10, "top": 20, "right": 30, "bottom": 30}
    rois = [
        box(2, 4, 6, 2),
        ImagejRoi.frompoints([[0.5, 0.5], [0.5, 3.5], [6.5, 0.5]]),
        ImagejRoi(roitype=ROI_TYPE.RECT, **bounds),
        ImagejRoi(roitype=ROI_TYPE.OVAL, **bounds),
        ImagejRoi(roitype=ROI_TYPE.RECT, shape_roi_size=len(ring), multi_coordinates=np.float32(ring)),
    ]
    roiwrite(tmp_path / "set.zip", rois, name=list("edcba"))
    with zipfile.ZipFile(tmp_path / "set.zip", "a") as archive:
        archive.writestr("__MACOSX/._a.roi", b"\0")
    expected = [
        [1, 5, 5, 12],
        [2, 1.5, 2.5, 9],
        [3, 25, 20, 200],
        [4, 25, 20, 50 * np.pi],
        [5, 61 / 12, 61 / 12, 96],
    ]
    np.testing.assert_allclose(open_frames(tmp_path / "set.zip")[0].cells, expected, rtol=1e-3)


def test_one_set_for_a_stack_with_images(tmp_path, masks):
    rois = [box(18, 15, 6, 5, position=0), box(4, 4, 8, 6, position=0), box(5, 3, 6, 4, position=2)]
    roiwrite(tmp_path / "set.zip", rois, name=list("abc"))
    frames = open_frames(tmp_path / "set.zip", images=list(masks[:3]))
    assert frames.table()[["frame", "label", "intensity"]].to_numpy().tolist() == [
        [0, 1, 9],
        [0, 2, 5],
        [2, 1, 1],
    ]
    np.testing.assert_array_equal(frames[0].mask > 0, masks[0] > 0)


@given(
    arrays(np.int32, (5, 2), elements=st.integers(-40, 50_000)), st.sampled_from([0, 0.25]), st.integers(0, 3)
)
def test_polygons_decode_as_roifile_decodes_them(points, shift, frame):
    data = ImagejRoi.frompoints(points + shift if shift else points, t=frame).tobytes()
    (expected,) = _decode_any(data)
    for outline in _decode_polygon(data):
        np.testing.assert_array_equal(outline.rings, expected.rings)
        assert outline.position == expected.position == frame + 1
    assert _decode_polygon(data) or points.min(0).max() > 32_767 or points.min() < 0


def test_damaged_sets_are_named(tmp_path):
    roiwrite(tmp_path / "set.zip", [box(0, 0, 2, 2)])
    (tmp_path / "cut.zip").write_bytes((tmp_path / "set.zip").read_bytes()[:-30])
    with pytest.raises(InputError, match=r"cut\.zip is truncated"):
        open_frames(tmp_path / "cut.zip")
    with zipfile.ZipFile(tmp_path / "set.zip", "a") as archive:
        archive.writestr("short.roi", box(0, 0, 2, 2).tobytes()[:70])
    with pytest.raises(InputError, match=r"set\.zip, ROI 'short\.roi'"):
        open_frames(tmp_path / "set.zip")


def test_real_outlines_agree_with_imagejs_own_measurements(shared):
    folder = shared / "data/ultraplex"
    cells = open_frames(sorted(folder.glob("*_rois.zip"))[0])[0].cells
    results = pd.read_csv(folder / "Results_1.csv")
    assert np.median(np.hypot(cells["y"] - results["Y"], cells["x"] - results["X"])) < 0.3
    assert np.median(np.abs(cells["area"] / results["Area"] - 1)) < 0.02
