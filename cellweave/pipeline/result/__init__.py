"""`Tracks`, the result of a run, with every way to save, export and view it."""
