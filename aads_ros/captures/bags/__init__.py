"""ROS 1 and ROS 2 bags as captures."""

from aads_ros.captures.bags.reader import is_bag, read_bag
from aads_ros.captures.format import CaptureFormat

FORMAT = CaptureFormat("a ROS bag", is_bag, read_bag, selects_sensors=True)
