"""Build steps that turn sweeps into surfaces: the ground height and the LiDAR meshes."""
