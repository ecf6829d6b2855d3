"""Cells and their links as a forest, and the masks behind them."""
