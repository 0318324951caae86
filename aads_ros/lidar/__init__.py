"""LiDAR: sensor models from real sweeps, stored surfaces, and simulated sweeps with labels."""
