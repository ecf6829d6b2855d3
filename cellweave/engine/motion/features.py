"""What the model's regressions see of a cell, given one way in which it may have arrived."""

import numpy as np

from cellweave.engine.motion.context import Context
from cellweave.engine.motion.options import BORN, DAUGHTER, MOVED, Arrivals
from cellweave.engine.motion.regression import squared_length
from cellweave.engine.motion.timeline import Timeline


def arrival_features(timeline: Timeline, context: Context, arrivals: Arrivals, step: float) -> Context:
    """Motion is split into the frame's drift, the local flow on top of that, and the cell's own."""

    def here(name: str) -> np.ndarray:
        return context[name].take(arrivals.cell, axis=-1)

    def before(name: str) -> np.ndarray:
        return context[name].take(arrivals.source, axis=-1)

    unlinked, moved, daughter = (
        (arrivals.kind == kind).astype(np.float32) for kind in (BORN, MOVED, DAUGHTER)
    )
    has_past = arrivals.cell >= timeline.start[1]
    drift, flow, last_drift = here("drift"), here("wide_flow"), here("last_drift")
    own, per_step = arrivals.velocity - before("wide_flow"), 1 / (timeline.dimensions * step**2)
    unrest = squared_length(own) * per_step
    features = {name: values.take(arrivals.cell) for name, values in timeline.features.items()}
    features |= {name: here(name) for name in ("flow_slope", "frame_unrest", "endings", "forkings")}
    features |= {
        "one": np.ones_like(moved),
        "unlinked": unlinked,
        "born": unlinked * has_past,
        "daughter": daughter,
        "newborn": daughter + 0.6 * moved * before("newborn"),
        "young": daughter + 0.9 * moved * before("young"),
        "drift": drift,
        "close_flow": here("close_flow") - drift,
        "wide_flow": flow - drift,
        "last_drift": (last_drift - drift) * has_past,
        "last_flow": (here("inflow") - last_drift - flow + drift) * has_past,
        "own_velocity": own * moved,
        "own_rush": own * (moved * unrest / (unrest + 6)),
        "daughter_velocity": own * daughter,
        "heading": before("heading") * moved,
        "speed": np.log(0.1 + squared_length(arrivals.velocity) * per_step) * moved,
        "own_unrest": np.log(0.3 + unrest) * moved,
        "mobility": before("mobility") * moved,
        "local_unrest": here("local_unrest") - features["frame_unrest"],
    }
    for name, (values, spread, _) in timeline.traits.items():
        now = values.take(arrivals.cell, axis=1)
        change = (now - values.take(arrivals.source, axis=1) - before(f"{name}_trend")).clip(-1, 1) * moved
        growth = np.sqrt(squared_length(change)) if name == "shape" else change.mean(axis=0)
        features |= {
            name: now,
            f"{name}_trend": here(f"{name}_trend"),
            f"{name}_change": change,
            f"{name}_growth": growth / max(spread, 0.1),
            f"{name}_unrest": np.log(0.3 + squared_length(change) * (4 / spread**2)) * moved,
        }
    return features


def birth_features(
    timeline: Timeline, context: Context, cells: slice, jump: np.ndarray, sd: float
) -> Context:
    """`jump` is how far the stage carried each cell on its way into its frame."""
    features = {name: values[cells] for name, values in timeline.features.items()}
    interval = timeline.interval[timeline.frame[cells] - 1]
    came_from = timeline.points[:, cells] - jump[:, cells] - context["inflow"][:, cells] * interval
    births = context["births"][cells]
    return features | {
        "one": np.ones_like(births),
        "births": births,
        "entry": timeline.exposure(came_from, sd),
    }
