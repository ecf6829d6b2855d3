"""From frames to tracks: `link_sections` and `link_timelapse`."""
