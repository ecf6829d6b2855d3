"""Let LapTrack link sections that are turned and warped, by giving it aligned coordinates."""

from laptrack import LapTrack

from cellweave.adapters.laptrack import align
from cellweave.evaluation.tissue import simulate_tissue

cells = simulate_tissue(300, 4, turn=True, warp=1, seed=1).cells

table, columns, cutoff = align(cells, ["y", "x"], size_col="area", mode="sections")
tracker = LapTrack(cutoff=cutoff, gap_closing_cutoff=cutoff)
tracked, _, _ = tracker.predict_dataframe(table, columns, only_coordinate_cols=False)

print(f"{len(tracked)} profiles make {tracked['track_id'].nunique()} tracks.")
