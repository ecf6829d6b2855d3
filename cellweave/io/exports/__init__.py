"""Other programs' formats for tracks and markers, one file each."""
