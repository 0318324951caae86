"""Estimating a LiDAR's intrinsics, timing, noise and intensity response from its sweeps."""
