"""Candidates for serial sections: seeds, growth and local maps, which need no alignment to start from."""
