"""The ego node, which publishes odometry, transforms, IMU, GNSS and vehicle status."""
