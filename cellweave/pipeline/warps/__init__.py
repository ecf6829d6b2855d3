"""`register` and its result, which can be a prior for linking."""
