"""Actors: the textured meshes that agents are rendered with, and the scene lighting model."""
