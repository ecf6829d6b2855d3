"""Serial sections: candidates from seeds, growth and local maps, which need no alignment to start from."""
