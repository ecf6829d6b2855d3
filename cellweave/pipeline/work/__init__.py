"""Where the work on sections and pairs runs: threads, Dask or the store, and its progress."""
