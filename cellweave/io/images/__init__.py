"""Images and masks in any container, read a frame or a tile at a time."""
