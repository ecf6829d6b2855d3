"""Link a trackpy table through jumps of the stage, and carry on in trackpy."""

import trackpy

from cellweave.adapters.trackpy import link
from cellweave.evaluation.culture import simulate_timelapse

features = simulate_timelapse(200, 12, jumps=0.4, seed=1).cells[["y", "x", "frame"]]

linked = link(features)  # in place of trackpy.link(features, search_range=...)

lasting = trackpy.filter_stubs(linked, threshold=6)
drift = trackpy.compute_drift(lasting)
print(f"{lasting['particle'].nunique()} particles last 6 frames or more. The stage moved:")
print(drift.round(1))
