"""Cellweave inside other trackers, one module a host. None changes the table that it is given."""
