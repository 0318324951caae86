"""`aads experiment points`: instance segmentation of LiDAR sweeps."""
