"""Laying one mask on another, where cells are packed and their centroids say little."""
