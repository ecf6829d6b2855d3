"""Whole sequences: accuracy, invariances and the options of the array interface."""

import weakref

import numpy as np
import pandas as pd
import pytest
from timelapses import frames_of

from bench.lineage_cases import real_timelapse
from bench.scores import count_errors, division_f1
from bench.spoiled_cases import score_spoiled, spoiled_timelapse
from cellweave.engine import Cells, link, match
from cellweave.engine.modes import stretches
from cellweave.evaluation.culture import simulate_timelapse
from cellweave.evaluation.render import render, render_masks
from cellweave.pipeline.linking.linker import link_timelapse

LINK = ["source_frame", "source_label", "target_frame", "target_label"]


def pairs(links):
    return set(map(tuple, links[LINK].to_numpy().tolist()))


def error_rate(simulation, links):
    return len(pairs(simulation.links) ^ pairs(links)) / len(simulation.links)


@pytest.fixture(scope="module")
def culture():
    return simulate_timelapse(120, 12, speed=0.15, cycle=20, missed=0.02)


@pytest.mark.parametrize(
    "settings",
    [{}, {"jumps": 0.4}, {"flow": 0.35}, {"missed": 0.05, "false": 0.02}, {"dimensions": 3, "speed": 0.2}],
    ids=str,
)
def test_simulated_cultures(settings):
    simulation = simulate_timelapse(200, 12, cycle=25, **settings)
    assert error_rate(simulation, link_timelapse(simulation.cells).links) < 0.02


def test_masks_with_images_and_anisotropic_voxels():
    simulation = simulate_timelapse(40, 6, dimensions=3, cycle=15)
    masks, images, _ = render(simulation)
    tracks = link_timelapse([m[::2] for m in masks], images=[i[::2] for i in images], spacing=(2, 1, 1))
    fitted = tracks.run["parameters"]["stretches"][0]["cues"]
    assert set(fitted) > {"size", "shape", "brightness", "axis"}
    assert fitted["overlap"]["usual"] > 0.4
    assert error_rate(simulation, tracks.links) < 0.05


def test_turned_frame(culture):
    cells = culture.cells.copy()
    later = cells.frame >= 6
    cells.loc[later, ["y", "x"]] = cells.loc[later, ["y", "x"]].to_numpy() @ [[0.6, 0.8], [-0.8, 0.6]]
    still = cells[cells.frame == 5].assign(frame=6)
    still[["y", "x"]] = still[["y", "x"]].to_numpy() @ [[0.6, 0.8], [-0.8, 0.6]]
    cells.loc[later, "frame"] += 1
    links = link_timelapse(pd.concat([cells, still])).links.query("source_frame == 5")
    assert (links.source_label == links.target_label).sum() >= 0.97 * len(still)


def test_priors_say_where_cells_are_expected(culture):
    table = culture.cells.query("frame == 0")
    points, shuffle = table[["y", "x"]].to_numpy(), np.random.default_rng(0).permutation(len(table))
    found = match(Cells(points), Cells(points + 0.1), prior=points[shuffle], divisions=True)
    assert (found.target == shuffle[found.source]).sum() == len(table)


def test_result_ignores_threads_row_order_unit_and_origin(culture):
    expected = link_timelapse(culture.cells, threads=1).links
    moved = culture.cells.sample(frac=1, random_state=0)
    moved[["y", "x"]], moved["area"] = moved[["y", "x"]] * 0.037 - [900, 5], moved["area"] * 0.037**2
    pd.testing.assert_frame_equal(link_timelapse(moved, threads=3).links, expected, atol=1e-4)
    pd.testing.assert_frame_equal(link_timelapse(culture.cells, threads=3).links, expected, check_exact=True)

    order = np.lexsort([np.random.default_rng(0).random(len(culture.cells)), culture.cells.frame])
    plain, shuffled = link(frames_of(culture.cells)), link(frames_of(culture.cells.iloc[order]))
    assert set(zip(plain.source, plain.target, plain.probability, strict=True)) == set(
        zip(order[shuffled.source], order[shuffled.target], shuffled.probability, strict=True)
    )


def test_stretches_join_without_seams(monkeypatch):
    monkeypatch.setattr(stretches, "_STRETCH_CELLS", 1000)
    simulation = simulate_timelapse(40, 80, missed=0.03)
    tracks = link_timelapse(simulation.cells)
    assert len(tracks.run["parameters"]["stretches"]) == 3
    assert error_rate(simulation, tracks.links) < 0.02


def test_few_masks_are_held_at_once():
    stack, alive, most = np.array(render_masks(simulate_timelapse(10, 40))), [], []

    class Lazy:
        shape, dtype, ndim = stack.shape, stack.dtype, 3

        def __len__(self):
            return len(stack)

        def __getitem__(self, index):
            mask = stack[index].copy()
            alive.append(weakref.ref(mask))
            most.append(sum(reference() is not None for reference in alive))
            return mask

    assert len(link_timelapse(Lazy(), threads=2).links) > 300
    assert max(most) <= 10


def test_forced_and_forbidden_links(culture):
    frames = frames_of(culture.cells)
    plain = link(frames, keep_candidates=True)
    assert set(map(tuple, plain.pairs)) < set(map(tuple, plain.candidates.pairs))
    forced, forbidden = (plain.source[0], plain.target[60]), (plain.source[200], plain.target[200])
    found = link(frames, forced=[forced], forbidden=[forbidden])
    links = dict(zip(map(tuple, found.pairs), found.probability, strict=True))
    assert links[forced] == 1
    assert forbidden not in links
    assert (found.source == forced[0]).sum() == (found.target == forced[1]).sum() == 1


def test_one_pair_with_divisions():
    simulation = simulate_timelapse(300, 2, cycle=10)
    before, after = frames_of(simulation.cells)
    found = match(before, after, divisions=True)
    links = pd.DataFrame(dict(zip(LINK, (0, found.source + 1, 1, found.target + 1), strict=True)))
    assert links.duplicated("source_label").sum() > 15
    assert error_rate(simulation, links) < 0.02


@pytest.mark.parametrize("unknown", [[], ["area"]])
def test_buds_start_tracks_of_their_own_and_name_their_mothers(unknown, tmp_path):
    rng = np.random.default_rng(0)
    mothers, angle = np.mgrid[:8, :8].reshape(2, -1).T * 45.0, rng.uniform(0, 7, 64)
    buds, born = mothers + 14 * np.c_[np.cos(angle), np.sin(angle)], rng.integers(1, 15, 64)
    tables = []
    for t in range(15):
        points, areas = (
            np.r_[mothers, buds[born <= t]],
            np.r_[np.full(64, 300), 40 + 15 * (t - born[born <= t])],
        )
        y, x = rng.normal(points, 0.7).T
        labels = np.r_[1:65, 65 + np.flatnonzero(born <= t)]
        tables.append(
            pd.DataFrame(
                {"frame": t, "label": labels, "y": y, "x": x, "area": rng.normal(1, 0.05, len(y)) * areas}
            )
        )
    cells = pd.concat(tables).drop(columns=unknown)
    links = link_timelapse(cells).links
    assert (links.source_label == links.target_label).all()
    assert len(links) == sum(map(len, tables[:-1]))

    # Without sizes, nothing tells a bud from any other cell that appears.
    result = link_timelapse(cells, divisions="budding" if unknown else "auto")
    result.save(tmp_path / "result")
    tracks = type(result).load(tmp_path / "result").tracks.set_index("track_id")
    label = result.cells.groupby("track_id").label.first()
    mother = tracks.mother_track_id.map(label).fillna(0)
    assert mother.tolist() == (label - 64).clip(lower=0).tolist()
    assert not link_timelapse(cells, divisions="none").tracks.mother_track_id.any()


@pytest.mark.parametrize(
    ("case", "errors", "least_f1"),
    [("epidermis:1", 300, 0.8), ("migration:4", 40, 0.8), ("ipsc:4", 45, 0.85), ("c2c12:10", 720, 0.82)],
)
def test_real_sequences(case, errors, least_f1):
    *forms, truth = real_timelapse(case)
    for cells in filter(lambda form: form is not None, forms):
        links = link_timelapse(cells).links
        assert count_errors(links, truth) <= errors
        assert division_f1(truth, links) >= least_f1
        sure = pairs(links[links.probability >= 0.99])
        assert len(sure & pairs(truth)) >= 0.98 * len(sure)


def test_a_mother_that_was_missed_as_she_divided_keeps_her_daughters(culture):
    links = link_timelapse(culture.cells).links.query("probability > 0.9")
    source, target = ["source_frame", "source_label"], ["target_frame", "target_label"]
    halves = links[links.duplicated(source, keep=False)]
    arrivals = links.drop(halves.index).merge(halves, left_on=target, right_on=source, suffixes=("", "_half"))
    expected = arrivals[[*source, "target_frame_half", "target_label_half"]].to_numpy().tolist()
    missed = culture.cells.set_index(["frame", "label"]).drop(arrivals[target].itertuples(index=False))
    found = link_timelapse(missed.reset_index()).links[[*source, *target]].to_numpy().tolist()
    assert len(expected) > 20
    assert np.mean([link in found for link in expected]) > 0.7


def test_buds_are_not_taken_for_pieces_of_their_mothers():
    masks, truth = spoiled_timelapse("yeast:2")
    assert score_spoiled(truth, link_timelapse(masks).links)["errors"] < 20
