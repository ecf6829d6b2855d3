"""Joins readers, features, models, registration and the engine into whole runs."""
