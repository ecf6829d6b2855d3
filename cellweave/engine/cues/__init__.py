"""The evidence. Each cue is one file, and has the two methods of `graph.Cue`."""
