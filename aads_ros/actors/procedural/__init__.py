"""Procedural generation of the built-in vehicles, pedestrians and riders."""
