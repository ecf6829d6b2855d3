import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from cellweave import InputError, Tracks, link_sections, link_timelapse
from cellweave.cli import main
from cellweave.cli.summary import summary
from cellweave.engine import link
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render_masks
from cellweave.evaluation.tissue import simulate_tissue
from cellweave.pipeline.review import evidence
from cellweave.pipeline.review.corrections import ENDS, correct
from cellweave.pipeline.review.evidence import Evidence


@pytest.fixture(scope="module")
def sections():
    return link_sections(simulate_tissue(250, 4, turn=True, warp=0.5, missed=0.04, seed=3).cells)


@pytest.fixture(scope="module")
def culture():
    return link_timelapse(simulate_timelapse(25, 30, cycle=25.0, missed=0.02, seed=3).cells)


def listed(tracks):
    return list(tracks.links[ENDS].itertuples(index=False, name=None))


def with_links(tracks, links):
    table = pd.DataFrame(links, columns=ENDS).assign(probability=0.95)
    return Tracks.from_links(tracks.cells.drop(columns=["track_id", "lineage_id"]), table, tracks.run)


def in_pair(tracks, first):
    single = ~tracks.links.duplicated(ENDS[:2], keep=False)
    return [
        link
        for link, ok in zip(listed(tracks), single, strict=True)
        if ok and link[::2] == (first, first + 1)
    ]


def rotated(links):
    return [(*a[:2], *b[2:]) for a, b in zip(links, [*links[1:], links[0]], strict=True)]


@pytest.mark.parametrize("name", ["sections", "culture"])
@pytest.mark.parametrize("verdict", ["forced", "forbidden"])
def test_one_correction_mends_the_links_tangled_with_it_and_no_others(request, name, verdict):
    right = request.getfixturevalue(name)
    tangle, elsewhere = in_pair(right, 1)[:3], in_pair(right, 1)[10:12]
    rest = set(listed(right)) - {*tangle, *elsewhere}
    wrong = with_links(right, [*rest, *rotated(tangle), *rotated(elsewhere)])
    mended = correct(wrong, **{verdict: tangle[:1] if verdict == "forced" else rotated(tangle)[:1]})
    assert set(listed(mended)) == {*rest, *tangle, *rotated(elsewhere)}
    assert mended.run["solved_again"] == ([[1, 2]] if name == "sections" else [[0, 10]])


def test_only_the_affected_pair_and_the_gaps_at_it_are_matched(sections, monkeypatch):
    spans, pair = set(), Evidence.pair
    monkeypatch.setattr(
        Evidence, "pair", lambda self, span, *more: (spans.add(span), pair(self, span, *more))[1]
    )
    correct(sections, forbidden=in_pair(sections, 2)[:1])
    assert (2, 3) in spans and spans <= {(2, 3), (1, 3), (0, 3)}


@pytest.mark.parametrize("name", ["sections", "culture"])
def test_debris_loses_its_links_and_its_neighbours_are_bridged(request, name, tmp_path):
    tracks = request.getfixturevalue(name)
    onward = {link[:2]: link for link in in_pair(tracks, 1)}
    into = next(link for link in in_pair(tracks, 0) if link[2:] in onward)
    out, table = onward[into[2:]], tmp_path / "corrections.csv"
    table.write_text(
        f"{','.join(ENDS)},action\n1,{into[3]},,,debris\n{','.join(map(str, in_pair(tracks, 2)[0]))},force\n"
    )
    replace(tracks, cells=tracks.cells.assign(mask_fault="")).save(tmp_path / "run")
    correct(tmp_path / "run", table).save(tmp_path / "mended")
    after = correct(tmp_path / "mended", forced=in_pair(tracks, 2)[1:2])
    assert set(listed(after)) == set(listed(tracks)) - {into, out} | {into[:2] + out[2:]}
    assert after.cells.query("mask_fault == 'spurious'")[["frame", "label"]].to_numpy().tolist() == [
        [*out[:2]]
    ]
    again = correct(after, forced=[into, out])
    assert set(listed(again)) == set(listed(tracks)) and not (again.cells["mask_fault"] == "spurious").any()


def test_a_forced_second_daughter_leaves_the_first_her_mother(culture):
    mothers = culture.links[culture.links.duplicated(ENDS[:2], keep=False)]
    first = tuple(mothers[ENDS].iloc[0].tolist())
    # A daughter far from her sister, which the model would never choose.
    stray = in_pair(culture, first[0])[0]
    forced = first[:2] + stray[2:]
    without = with_links(
        culture, [link for link in listed(culture) if link[:2] != first[:2] or link == first]
    )
    assert {link for link in listed(correct(without, forced=[forced])) if link[:2] == first[:2]} == {
        first,
        forced,
    }


@pytest.mark.parametrize("link_cells", [link_sections, link_timelapse])
def test_the_runs_cue_columns_are_used(link_cells):
    """Three cells lie in one place, and only their marker tells them apart."""
    rng = np.random.default_rng(0)
    points, marker = rng.random((150, 2)) * 400, rng.normal(size=150)
    points[:3], marker[:3] = points[0], (-2, 0, 2)
    frames = [
        pd.DataFrame(points + rng.normal(0, 1, (150, 2)), columns=["y", "x"]).assign(
            frame=frame, label=np.arange(150), PV=marker + rng.normal(0, 0.05, 150)
        )
        for frame in range(2)
    ]
    frames[1].loc[:2, ["y", "x"]] = frames[0].loc[[0, 2, 1], ["y", "x"]].to_numpy()
    right = link_cells(pd.concat(frames, ignore_index=True), cues=["pv"])
    tangle = [(0, label, 1, label) for label in range(3)]
    wrong = with_links(right, [*(set(listed(right)) - set(tangle)), *rotated(tangle)])
    assert set(tangle) <= set(listed(correct(wrong, forced=tangle[:1])))


def test_the_runs_masks_are_used_or_missed_aloud(tmp_path, monkeypatch, capsys):
    masks, seen = np.stack(render_masks(simulate_timelapse(25, 5, seed=3))), []
    tifffile.imwrite(tmp_path / "masks.tif", masks, metadata={"axes": "TYX"})
    (tracks := link_timelapse(tmp_path / "masks.tif", images=masks % 7.0)).save(tmp_path / "run")
    monkeypatch.setattr(
        evidence, "link", lambda frames, **more: (seen.append((frames, more)), link(frames, **more))[1]
    )
    pd.DataFrame(in_pair(tracks, 1)[:1], columns=ENDS).assign(action="debris").to_csv(
        tmp_path / "c.csv", index=False
    )
    command = ["correct", str(tmp_path / "run"), str(tmp_path / "c.csv"), "-o"]
    assert main([*command, str(tmp_path / "with")]) == 0 and "without" not in capsys.readouterr().out
    (tmp_path / "masks.tif").unlink()
    assert (
        main([*command, str(tmp_path / "gone")]) == 0 and "masks have been moved" in capsys.readouterr().out
    )
    assert [set(frames[0].features) for frames, _ in seen] == [{"covariance", "brightness"}, {"brightness"}]
    assert [more["overlaps"] is None for _, more in seen] == [False, True]


def test_packed_masks_are_mended_by_their_overlaps():
    rng = np.random.default_rng(0)
    seeds, grid = rng.random((60, 2)) * 160, np.moveaxis(np.mgrid[:160, :160], 0, -1)
    masks = [KDTree(seeds + rng.normal(0, 1, (60, 2))).query(grid)[1].astype(np.uint16) + 1 for _ in range(2)]
    right = link_sections(masks)
    tangle = in_pair(right, 0)[:3]
    wrong = with_links(right, [*(set(listed(right)) - set(tangle)), *rotated(tangle)])
    assert "mask_overlap" in right.run["pairs"][0]
    mended = correct(replace(wrong, opened=right.opened), forced=tangle[:1], debris=[listed(right)[-1][2:]])
    assert set(listed(mended)) == set(listed(right)[:-1]) and not mended.run["solved_without"]
    assert tangle[0] not in listed(correct(right, forbidden=tangle[:1]))


def test_one_forced_link_moves_a_whole_lattice():
    y, x = np.mgrid[:12, :12].reshape(2, -1) * 10.0
    noise = np.random.default_rng(0).normal(0, 0.2, (2, 288))
    cells = pd.DataFrame({"frame": np.repeat([0, 1], 144), "y": np.tile(y, 2), "x": np.tile(x, 2)})
    cells[["y", "x"]] += noise.T
    before = link_sections(cells)
    assert "The links from frame 0 to frame 1 are ambiguous" in summary(before)
    after = correct(before, forced=[(0, 66, 1, 67)])
    shifted = [
        (links["target_label"] - links["source_label"] == 1).sum() for links in (before.links, after.links)
    ]
    assert shifted[0] == 0 and shifted[1] > 100
    assert set(listed(correct(after, forbidden=[(0, 66, 1, 67)]))) == set(listed(before))
    assert "ambiguous" not in summary(
        correct(after, forced=[(0, 15, 1, 16), (0, 22, 1, 23), (0, 114, 1, 115)])
    )


def test_a_division_can_be_forced(culture):
    first, second = in_pair(culture, 12)[:2]
    after = correct(culture, forced=[first, (*first[:2], *second[2:])])
    assert {link for link in listed(after) if link[:2] == first[:2]} == {first, (*first[:2], *second[2:])}


@pytest.mark.parametrize("name", ["sections", "culture"])
@settings(max_examples=6)
@given(seed=st.integers(0, 1000))
def test_any_corrections_hold_through_later_ones(sections, culture, name, seed):
    tracks, rng = sections if name == "sections" else culture, np.random.default_rng(seed)
    frames = tracks.cells["frame"].to_numpy()
    keys = list(tracks.cells[["frame", "label"]].itertuples(index=False, name=None))
    forced = []
    for source in rng.choice(np.flatnonzero(frames < frames.max()), 4, replace=False):
        target = rng.choice(np.flatnonzero((frames > frames[source]) & (frames <= frames[source] + 3)))
        forced += [] if keys[target] in {link[2:] for link in forced} else [(*keys[source], *keys[target])]
    forbidden = [link for k in rng.choice(len(tracks.links), 4) if (link := listed(tracks)[k]) not in forced]
    once = correct(tracks, forced=forced[:2], forbidden=forbidden[:2])
    twice = correct(once, forced=forced[2:], forbidden=forbidden[2:])
    assert set(forced) <= set(listed(twice)) and not set(forbidden) & set(listed(twice))
    assert np.bincount(twice.source).max() <= (1 if name == "sections" else 2)
    assert (twice.links.set_index(ENDS)["probability"][forced] == 1).all()


def test_a_second_verdict_replaces_the_first(sections):
    link = in_pair(sections, 0)[0]
    again = correct(correct(sections, forbidden=[link]), forced=[link[2:] + link[:2]])
    assert set(listed(again)) == set(listed(sections))
    assert again.run["corrections"] == [dict(zip(ENDS, link, strict=True), action="force")]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            {"forced": [(0, 1, 1, 2)], "forbidden": [(0, 1, 1, 2)]},
            r"both forced and forbidden \(forced\[0\]; forb",
        ),
        (
            {"forced": [(0, 1, 1, 2), (0, 1, 2, 3)]},
            r"label 1 in frame 0 is forced to label 2 in frame 1 .* and label 3",
        ),
        ({"forced": [(0, 1, 1, 2), (0, 4, 1, 2)]}, r"label 2 in frame 1 is forced to label 1 .*forced\[1\]"),
        ({"forbidden": [(0, 9999, 1, 2)]}, "frame 0 has no label 9999"),
        ({"forced": [(1, 1, 1, 2)]}, "both cells are in one frame"),
        (
            {"forced": [(0, 1, 1, 2)], "debris": [(1, 2)]},
            r"label 2 in frame 1 is debris \(debris\[0\]\), but",
        ),
        ({"debris": [(0, 1, 1, 2)]}, "rows of two numbers"),
        ({"forced": (0, 1, 1, 2)}, "rows of four numbers"),
        ({"forced": [(0, 1.5, 1, 2)]}, "a whole number"),
        ({"corrections": pd.DataFrame([(0, 1, 1, 2)], columns=ENDS)}, "no column 'action'"),
        ({"corrections": pd.DataFrame([(0, 1, 1, 2, "?")], columns=[*ENDS, "action"])}, "force or forbid"),
    ],
)
def test_faults_are_named(sections, arguments, words):
    with pytest.raises(InputError, match=words):
        correct(sections, **arguments)


def test_a_rival_of_an_earlier_correction_is_named(sections):
    with pytest.raises(InputError, match="an earlier correction"):
        correct(correct(sections, forced=[(0, 1, 1, 2)]), forced=[(0, 1, 1, 3)])


def test_the_command_takes_a_marked_copy_of_the_links(sections, tmp_path, capsys):
    sections.save(tmp_path / "run")
    marked = sections.links.assign(Action="")
    marked.loc[[3, 4], "Action"] = "Reject ", "accept"
    marked.to_csv(tmp_path / "marked.csv", sep=";", decimal=",", index=False)
    assert (
        main(
            [
                "correct",
                *(str(tmp_path / name) for name in ("run", "marked.csv")),
                "-o",
                str(tmp_path / "run"),
            ]
        )
        == 0
    )
    assert "Frames solved again: 0 to 1." in capsys.readouterr().out
    assert set(listed(sections)) - set(listed(Tracks.load(tmp_path / "run"))) == {listed(sections)[3]}
    pairs = json.loads((tmp_path / "run" / "run.json").read_text())["pairs"]
    assert pairs[0]["linked_share"] < sections.run["pairs"][0]["linked_share"]
    assert pairs[1:] == sections.run["pairs"][1:]
