"""Rendering agents: rasterized for cameras and ray-traced for LiDARs."""
