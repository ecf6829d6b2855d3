"""Simulators with known truth, and metrics."""
