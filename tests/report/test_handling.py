"""The report under a reader's keys, mouse and window."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report_pages import ENDS, doubted_stack, layer, result

RANGES = (
    "(name) => ['x_range', 'y_range'].map((axis) => view[name].figure[axis]).map((r) => [r.start, r.end])"
)
# The place on the screen of a point of a figure.
ON_SCREEN = """(plot, x, y) => {
  const { left, top } = plot.el.getBoundingClientRect();
  return [left + plot.frame.x_scale.compute(x), top + plot.frame.y_scale.compute(y)];
}"""


def rings_on_screen(page):
    return np.array(
        [
            page.evaluate(f"([x, y]) => ({ON_SCREEN})(view.{overlay}.view, x, y)", ring.tolist())
            for overlay in ("before", "after")
            for ring in layer(page, "chosen", "x", "y", overlay=overlay)
        ]
    )


def test_tab_reaches_every_control_and_enter_opens_a_link(show):
    page = show(doubted_stack()[0])
    page.evaluate("""() => {
      window.controls = [...document.querySelectorAll("button, select, input")]
        .filter((control) => !control.disabled && control.checkVisibility());
      addEventListener("focusin", ({ target }) => (controls = controls.filter((one) => one !== target)));
    }""")
    assert page.evaluate("controls.length") > 20
    for _ in range(100):
        page.keyboard.press("Tab")
        if not (left := page.evaluate("controls.map((control) => control.outerHTML)")):
            break
    assert not left
    page.press("#doubtful >> text=Show", "Enter")
    assert page.evaluate("document.activeElement.id") == "chosen"


def test_a_link_across_a_gap_is_ringed_in_both_panels_of_its_own_pair(show):
    tracks, (_, source, _, target) = doubted_stack()
    page = show(tracks)
    page.click("#doubtful li", position={"x": 20, "y": 15})
    assert page.input_value("#pair") == "0 → 3"
    assert f"frame 0, label {source} → frame 3, label {target} probability 0.250" in page.inner_text(
        "#chosen"
    )
    own = tracks.links.query("source_frame == 0 and target_frame == 3")
    assert page.inner_text("#pair-facts").startswith(f"{len(own)} links")
    ends = tracks.cells.set_index(["frame", "label"]).loc[[(0, source), (3, target)], ["x", "y"]].to_numpy()
    assert layer(page, "chosen", "x", "y", overlay="before") == pytest.approx(ends, abs=1e-3)
    assert layer(page, "chosen", "x", "y") == pytest.approx(ends[[1, 1]], abs=8)
    for overlay in "before", "after":
        rings, seen = (
            layer(page, "chosen", "x", "y", overlay=overlay),
            np.sort(page.evaluate(RANGES, overlay)),
        )
        assert ((seen[:, 0] < rings) & (rings < seen[:, 1])).all()
    page.evaluate("view.after.frame(view.after.whole)")
    assert set(layer(page, "links", "label")[:, 0]) == {f"{a} → {b}" for _, a, _, b in own[ENDS].to_numpy()}
    page.click("#next")
    assert page.input_value("#pair") == "1 → 2" and page.is_hidden("#chosen")


def test_the_view_stays_through_zooming_far_out_and_resizing(show):
    page = show(doubted_stack(offset=125_000)[0])
    page.click("#doubtful >> text=Show")
    ring, width = layer(page, "chosen", "x", "y").mean(axis=0), page.evaluate("view.after.size.width")
    # So close that the axes' labels gain digits, which narrows the plot.
    page.evaluate("([x, y]) => { view.after.look(x, y, 0.002); }", ring.tolist())
    page.wait_for_function(f"() => view.after.size.width < {width}")
    page.set_viewport_size({"width": 900, "height": 700})
    page.wait_for_function("() => view.after.size.width < 400 && view.before.size.width < 400")
    seen = np.array(page.evaluate(RANGES, "after"))
    assert seen.mean(axis=1) == pytest.approx(ring, abs=0.01) and np.ptp(seen, axis=1).max() < 2
    rings, seen = layer(page, "chosen", "x", "y", overlay="before"), np.array(page.evaluate(RANGES, "before"))
    assert seen.mean(axis=1) == pytest.approx(rings.mean(axis=0), abs=0.01)


def test_a_narrow_window_shows_the_chosen_link_and_overprints_no_label(show):
    frames = np.repeat(np.arange(1000, 1030), 20)
    points = np.tile(np.random.default_rng(0).random((20, 2)) * 500, (30, 1))
    cells = pd.DataFrame(points, columns=["y", "x"]).assign(frame=frames, label=np.tile(np.arange(20), 30))
    ends = frames[:-20], cells["label"][:-20], frames[20:], cells["label"][:-20]
    page = show(result(cells, dict(zip(ENDS, ends, strict=True), probability=0.6), mode="timelapse"))
    for width in 700, 375:
        page.set_viewport_size({"width": width, "height": 667})
        page.wait_for_function(f"() => view.after.view.el.getBoundingClientRect().right <= {width}")
        page.click("#doubtful >> text=Show")
        rings, words = rings_on_screen(page), page.locator("#chosen").bounding_box()
        assert len(rings) == 4 and ((rings > 0) & (rings < [width, 667])).all() and words["y"] >= 0
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    # Labels that overprint leave no wide blank between them.
    ink = (
        np.array(Image.open(io.BytesIO(page.locator("#shares").screenshot())).convert("L"))[-12:] < 200
    ).any(0)
    assert (np.diff(np.flatnonzero(ink)) > 10).sum() >= 2


def test_the_legend_names_every_mark_and_the_whole_range(show):
    page = show(doubted_stack()[0])
    legend = page.inner_text("#legend")
    for mark in (
        "linked cell",
        "its partner",
        "link between",
        "chosen link",
        "ends",
        "begins",
        "tear",
        "region",
    ):
        assert mark in legend
    assert page.locator(".ramp span").all_inner_texts() == ["0", "0.5", "1"]
    colours = page.evaluate("[0, 0.25, 0.5, 1].map(probabilityColour)")
    ramp = page.evaluate("document.querySelector('.ramp').style.background").replace(" ", "")
    assert len(set(colours)) == 4 and all(colour in ramp for colour in colours)


def test_a_mother_of_one_frame_has_a_line_and_no_probability(show):
    cells = pd.DataFrame({"frame": [0, 1, 1], "label": [1, 1, 2], "y": 0.0, "x": [5.0, 0.0, 10.0]})
    page = show(result(cells, dict(zip(ENDS, (0, 1, 1, [1, 2]), strict=True)), mode="timelapse"))
    page.locator("#lineages").scroll_into_view_if_needed()
    place = f"""async (y) => {{
      const plot = await drawnIn.get("lineages");
      return ({ON_SCREEN})(plot, plot.model.renderers[0].data_source.data.x[0], y);
    }}"""
    for frame in -0.3, 0.2:
        page.mouse.move(*page.evaluate(place, frame), steps=2)
        page.get_by_text("none: it has no link").wait_for()
    page.mouse.click(*page.evaluate(place, 0))
    page.wait_for_selector("#found-facts:has-text('Track 1: seen 1 time')")
    assert page.locator("#found-facts button").all_inner_texts() == ["2", "3"]
