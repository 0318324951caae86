"""The ROS 2 transport: serialised publish and subscribe, type support and DDS settings."""
