"""The kinds of linking. Each is a short list of a proposer, cues and events, for `fit.fit`."""
