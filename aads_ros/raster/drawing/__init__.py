"""Rasterizing agents, their shadows and their labels over a camera's background."""
