"""Intersecting LiDAR rays with the meshes of agents."""
