"""Segmentation and per-cell measurements."""
