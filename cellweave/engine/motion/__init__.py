"""Time-lapse: a model of moving and dividing cells, fitted to the sequence that it links.

Vectors are stored one row an axis, (d, n), so that they broadcast against per-cell numbers.
"""
