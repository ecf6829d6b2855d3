"""From files and arrays to frames of cells."""
