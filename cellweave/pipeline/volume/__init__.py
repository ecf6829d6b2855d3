"""From linked sections to a volume: alignment, flags, the cell-by-marker table and OME-Zarr."""
