"""Reads a camera, a LiDAR and the ground-truth tracks, with or without a system ROS.

python examples/read_sensors.py --ros-args \
    -r image:=/aads/image_02/image_raw -r points:=/aads/velodyne_points/points
"""

from contextlib import suppress

import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException
from sensor_msgs.msg import Image, PointCloud2

from aads_ros.messages.serialization import Message
from aads_ros.nodes.client import read_image, read_points, subscribe_topic


def handle_image(message: Image) -> None:
    """Print the size and brightness of the image in `message`."""
    pixels = read_image(message)
    print(f"image {pixels.shape} {message.encoding}, mean {pixels.mean():.0f}", flush=True)


def handle_cloud(message: PointCloud2) -> None:
    """Print the size of the cloud in `message`, and the range of its nearest point."""
    points = read_points(message)
    nearest_m = np.nanmin(np.hypot(points["x"], points["y"]), initial=np.inf)
    print(f"cloud of {len(points)} points, the nearest at {nearest_m:.1f} m", flush=True)


def handle_tracks(message: Message) -> None:
    """Print the ids in `message`, a `derived_object_msgs/ObjectArray`, installed or not."""
    print(f"tracks {[track.id for track in message.objects]}", flush=True)


if __name__ == "__main__":
    rclpy.init()
    node = rclpy.create_node("read_sensors")
    subscribe_topic(node, "image", handle_image)
    subscribe_topic(node, "points", handle_cloud)
    subscribe_topic(node, "aads/tracks", handle_tracks)
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
