"""How likely each event is before any evidence. Each has the two methods of a cue."""
