"""The plugin in a real viewer. With no screen, run under `xvfb-run`."""

import os
import sys
import threading
import time
from importlib.resources import files

import numpy as np
import pytest
import tifffile

from cellweave import Tracks, link_sections
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render_masks
from cellweave.evaluation.tissue import simulate_tissue

if sys.platform == "linux" and not os.environ.get("DISPLAY"):
    pytest.skip("needs a display: run under xvfb-run", allow_module_level=True)
napari = pytest.importorskip("napari", reason="needs the napari extra")


@pytest.fixture(scope="module")
def window():
    from npe2 import PluginManager

    if "cellweave" not in PluginManager.instance():
        PluginManager.instance().register(str(files("cellweave.napari") / "napari.yaml"))
    viewer = napari.Viewer()
    yield viewer, viewer.window.add_plugin_dock_widget("cellweave", "Link and review")[1]
    viewer.close()


@pytest.fixture
def viewer(window):
    window[0].layers.clear()
    return window[0]


@pytest.fixture
def widget(window, viewer):
    return window[1]


@pytest.fixture(scope="module")
def doubted(tmp_path_factory):
    """Turned sections, in which links 5 and 40 are given out as doubtful."""
    tracks = link_sections(simulate_tissue(200, 3, turn=True, seed=1).cells)
    links = tracks.links.assign(probability=0.99)
    links.loc[[5, 40], "probability"] = 0.6, 0.7
    folder = tmp_path_factory.mktemp("napari") / "brain"
    Tracks.from_links(tracks.cells.drop(columns=["track_id", "lineage_id"]), links, tracks.run).save(folder)
    return folder


def wait(widget):
    from qtpy.QtWidgets import QApplication

    deadline = time.monotonic() + 600
    while widget.busy and time.monotonic() < deadline:
        QApplication.processEvents()
        time.sleep(0.005)
    assert not widget.busy


def press(widget, *names):
    for name in names:
        widget.buttons[name].click()
        wait(widget)


def link_set(links):
    return set(links.iloc[:, :4].itertuples(index=False, name=None))


def test_doubtful_links_are_judged_solved_and_saved(viewer, widget, doubted, tmp_path):
    viewer.open(doubted, plugin="cellweave")
    before = Tracks.load(doubted)
    assert [layer.name for layer in viewer.layers] == ["brain tracks", "brain cells"]
    assert "1 of 2" in widget.current.text() and "0.60" in widget.current.text()
    press(widget, "Accept")
    assert "2 of 2" in widget.current.text() and "0.70" in widget.current.text()
    press(widget, "Reject")
    widget.solve(str(tmp_path / "mended"))
    wait(widget)
    after = Tracks.load(tmp_path / "mended")
    assert link_set(before.links) - link_set(after.links) == link_set(before.links.loc[[40]])
    assert after.links["probability"][5] == 1
    assert viewer.layers["brain cells"].features["track_id"].tolist() == after.cells["track_id"].tolist()


def test_the_view_goes_to_each_end_and_overlays_the_turned_neighbours(viewer, widget, doubted):
    viewer.open(doubted, plugin="cellweave")
    tracks = Tracks.load(doubted)
    source, target = tracks.cells[["frame", "y", "x"]].to_numpy()[[tracks.source[40], tracks.target[40]]]
    press(widget, "Next")
    assert np.allclose([viewer.dims.point[0], *viewer.scene.camera.center[1:]], source)
    assert np.linalg.norm(viewer.layers["link under review"].data[2] - source) < 10
    assert np.linalg.norm(target - source) > 50
    picture = viewer.screenshot(canvas_only=True, flash=False)[..., :3].astype(int)
    assert (np.abs(picture - (0xFF, 0x9D, 0x3B)).max(axis=2) < 6).sum() > 20
    press(widget, "Flip")
    assert np.allclose([viewer.dims.point[0], *viewer.scene.camera.center[1:]], target)


def test_joined_cells_are_forced_and_a_contradiction_is_shown(viewer, widget, doubted):
    viewer.open(doubted, plugin="cellweave")
    source, target = widget.review.tracks.source, widget.review.tracks.target
    source, target, cells = source[20:], target[20:], viewer.layers["brain cells"]
    cells.selected_data = {0}
    cells.remove_selected()
    for row in source[0], target[1], source[0], target[2]:
        cells.selected_data = {int(row) - 1}
        press(widget, "Join selected cell")
    press(widget, "Solve again")
    assert "can have only 1" in widget.status.text()
    press(widget, "Undo", "Solve again")
    assert widget.review.tracks.forest.previous[target[1]] == source[0]


def test_any_link_is_selected_and_cut_and_any_cell_is_debris(viewer, widget, doubted):
    viewer.open(doubted, plugin="cellweave")
    before, cells = widget.review.tracks, viewer.layers["brain cells"]
    middle, debris = map(int, np.intersect1d(before.source, before.target)[[60, 90]])
    cells.mode, cells.selected_data = "select", {middle}
    assert widget.current.text().startswith("Selected link, one of 2\nfrom frame 0")
    press(widget, "Other link", "Flip", "Reject")
    assert "from frame 1" in widget.current.text() and "rejected" in widget.current.text()
    assert cells.mode == "select" and viewer.layers.selection.active is cells
    cells.selected_data = {0, 1}
    press(widget, "Reject")
    assert widget.status.text().startswith("Select one linked cell")
    cells.selected_data = {debris}
    press(widget, "Debris", "Next")
    assert widget.current.text().startswith("Doubtful link 2 of 2")
    press(widget, "Solve again")
    cut = (before.source == middle) | (before.source == debris) | (before.target == debris)
    assert link_set(before.links) - link_set(widget.review.tracks.links) == link_set(before.links[cut])


def test_the_masks_and_images_open_with_the_result(viewer, tmp_path):
    masks = render_masks(simulate_tissue(60, 2, seed=2))
    masks[1] = np.pad(masks[1], (0, 7))
    for number, mask in enumerate(masks):
        tifffile.imwrite(tmp_path / f"mask{number}.tif", mask)
        tifffile.imwrite(
            tmp_path / f"image{number}.tif", np.stack([mask, mask * 2]), metadata={"axes": "CYX"}
        )
    masks_at, images_at = (sorted(tmp_path.glob(f"{kind}*")) for kind in ("mask", "image"))
    link_sections(masks_at, images=images_at, spacing=(2, 2)).save(tmp_path / "run")
    viewer.open(tmp_path / "run", plugin="cellweave")
    _, channel, labels, _, cells = viewer.layers
    assert np.array_equal(channel.data[1].compute(), 2 * masks[1]) and np.array_equal(
        labels.data[0, :-7, :-7].compute(), masks[0]
    )
    assert labels.get_value(cells.data_to_world(cells.data[5]), world=True) == cells.features["label"][5]
    viewer.layers.clear()
    images_at[0].unlink()
    viewer.open(tmp_path / "run", plugin="cellweave")
    assert [layer.name for layer in viewer.layers] == ["run masks", "run tracks", "run cells"]


def test_a_labels_layer_is_linked_off_the_main_thread(viewer, widget, monkeypatch):
    from cellweave.napari import widget as module

    tissue, threads, read = simulate_tissue(80, 2, seed=2), [], module.layer_cells
    monkeypatch.setattr(
        module, "layer_cells", lambda layer: (threads.append(threading.get_ident()), read(layer))[1]
    )
    viewer.add_labels(np.stack(render_masks(tissue)), name="masks", scale=(1, 2, 2), translate=(0, 5, 5))
    widget.mode.setCurrentText("Serial sections")
    press(widget, "Link")
    assert len(threads) == 1 and threads[0] != threading.get_ident()
    assert len(link_set(widget.review.tracks.links) & link_set(tissue.links)) > 0.9 * len(tissue.links)
    assert viewer.layers["masks cells"].scale.tolist() == [1, 2, 2]
    assert viewer.layers["masks cells"].translate.tolist() == [0, 5, 5]


@pytest.mark.parametrize("dimensions", [2, 3])
def test_a_points_layer_is_tracked(viewer, widget, dimensions):
    culture = simulate_timelapse(60, 5, dimensions=dimensions, speed=0.3, seed=1)
    viewer.add_points(culture.cells.filter(["frame", "z", "y", "x"]).to_numpy(), name="spots")
    widget.mode.setCurrentText("Time-lapse")
    press(widget, "Link", "Next", "Flip")
    tracks = widget.review.tracks
    assert len(widget.review.queue) and "link under review" in viewer.layers
    assert (culture.identity[tracks.source] == culture.identity[tracks.target]).mean() > 0.8
    assert len(viewer.layers["spots tracks"].data) == len(culture.cells)


def test_a_single_image_is_refused_in_words(viewer, widget):
    viewer.add_labels(np.ones((8, 8), np.uint8), name="<b>one</b>")
    press(widget, "Link")
    assert widget.status.text().startswith("<b>one</b> has 2 axes") and widget.review is None
