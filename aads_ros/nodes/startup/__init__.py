"""Turns the options of a run into a plan, ROS parameters and a running node process."""
