"""Neural networks for a cell's appearance. They need the deep extra."""
