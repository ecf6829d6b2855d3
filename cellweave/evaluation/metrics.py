"""Scores of a result against known links."""

from typing import Any

import numpy as np
import pandas as pd

from cellweave.errors import InputError
from cellweave.evaluation.border import without_border
from cellweave.evaluation.challenge import challenge_scores
from cellweave.evaluation.truth import Truth, read_truth
from cellweave.io.paths import PathLike
from cellweave.pipeline.result.tracks import Tracks
from cellweave.types import ImageInput

Scores = dict[str, float | int | None]


def evaluate(
    tracks: Tracks | PathLike,
    truth: pd.DataFrame | PathLike,
    *,
    masks: ImageInput | None = None,
    border: float = 0,
) -> Scores:
    """Score a result against known links.

    Parameters
    ----------
    tracks
        A result, or its folder.
    truth
        A table of links or its path, or a folder in the format of the Cell Tracking Challenge. A table that
        lists only links is taken as complete. If it has rows with label 0 (no partner in that frame) or -1
        (none in any), a link is judged only if the table has a row for one of its cells.
    masks
        Label images that stand in for the run's own, to match cells with the markers in such a folder.
    border
        Leave out the cells that lie wholly within so many pixels of the image's edge.

    Returns
    -------
    dict
        The scores by name, such as `link_f1`, `bridge_f1`, `division_f1` and `TRA`. One is None where it is
        undefined, as is division F1 with no divisions on either side.

    Notes
    -----
    - `fp_percent` is the share of the links found that are wrong, and `fn_percent` the share of the true
      links that were missed. Both include bridges.
    - `id_swaps` counts the wrong links whose two cells both have another true partner.
    - `ade_percent` is the false or missed appearances and disappearances, over the true ones within the
      sequence. It can pass 100.
    - `accuracy` is the share of true cells before the last frame whose successors, or lack of any, are
      exactly right.
    - `TRA`, `DET` and `LNK` are None if the truth has merges, or if wrong links tangle over 30,000 cells of
      one frame. `DET` is 1 against a table.

    A cell matches a marker of the Challenge if it covers over half of it. Without masks, a marker matches
    the point on it that is nearest its centre.
    """
    if not 0 <= border < np.inf:
        raise InputError(f"the border must be 0 or more pixels, got {border}")
    tracks = Tracks.of(tracks)
    known = read_truth(tracks, truth, masks, border)
    source, target = tracks.source[known.judged], tracks.target[known.judged]
    if border:
        known, source, target = without_border(known, source, target)
    return link_scores(known, source, target) | challenge_scores(known, source, target)


def _ratio(part: Any, whole: Any, scale: float = 1) -> float | None:
    return scale * float(part) / float(whole) if whole else None


def link_scores(truth: Truth, source: np.ndarray, target: np.ndarray) -> Scores:
    """For the links that the truth judges, given as rows of the result's cells."""
    count, cells = len(truth.time), len(truth.result_time)
    # A cell that covers several true ones stands for none of them.
    alone = np.append(np.bincount(truth.found + 1, minlength=cells + 1)[1:] == 1, False)[truth.found]
    true_cell = np.full(cells, -1)
    true_cell[truth.found[alone]] = np.flatnonzero(alone)
    first, second = true_cell[source], true_cell[target]
    keys, true_keys = (
        np.where((first < 0) | (second < 0), -1, first * count + second),
        truth.source * count + truth.target,
    )
    right, recalled = np.isin(keys, true_keys), np.isin(true_keys, keys)
    near = truth.result_time[target] - truth.result_time[source] == 1
    true_near = truth.time[truth.target] - truth.time[truth.source] == 1
    hits, bridged = (right & near).sum(), (right & ~near).sum()

    # With one spare entry, so that a true cell that was not found (-1) has no links.
    successors, predecessors = (
        np.bincount(rows, minlength=cells + 1)[truth.found] for rows in (source, target)
    )
    true_successors, true_predecessors = (
        np.bincount(rows, minlength=count) for rows in (truth.source, truth.target)
    )
    exact = (
        alone & (successors == true_successors) & (np.bincount(first[right], minlength=count) == successors)
    )
    early = truth.future_known & (truth.time < truth.time.max())
    late = truth.past_known & (truth.time > truth.time.min())
    events = np.concatenate([true_successors[early] == 0, true_predecessors[late] == 0])
    claimed = np.concatenate([(alone & (successors == 0))[early], (alone & (predecessors == 0))[late]])
    divisions, claimed_divisions = int((true_successors > 1).sum()), (np.bincount(source) > 1).sum()
    return {
        "link_precision": _ratio(hits, near.sum()),
        "link_recall": _ratio(hits, true_near.sum()),
        "link_f1": _ratio(2 * hits, near.sum() + true_near.sum()),
        "wrong_links": int(near.sum() - hits),
        "missed_links": int(true_near.sum() - hits),
        "bridge_f1": _ratio(2 * bridged, (~near).sum() + (~true_near).sum()),
        "wrong_bridges": int((~near).sum() - bridged),
        "division_f1": _ratio(2 * (exact & (true_successors > 1)).sum(), divisions + claimed_divisions),
        "true_divisions": divisions,
        "fp_percent": _ratio((~right).sum(), len(right), 100),
        "fn_percent": _ratio((~recalled).sum(), len(recalled), 100),
        "id_swaps": int(
            (~right & (keys >= 0) & (true_successors[first] > 0) & (true_predecessors[second] > 0)).sum()
        ),
        "ade_percent": _ratio((events != claimed).sum(), events.sum(), 100),
        "accuracy": _ratio(exact[early].sum(), early.sum()),
    }
