"""`Tracks`, the result of a run, and the masks behind it."""
