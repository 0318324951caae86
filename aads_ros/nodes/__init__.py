"""The ROS 2 nodes, each a process of its own, and what starts them."""
