"""Frames and states as serialised ROS 2 messages, for topics and bags alike. Needs no ROS."""
