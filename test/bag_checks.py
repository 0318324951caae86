"""Comparing what was read from a foreign bag with the drive that it was written from."""

import re

import numpy as np
from foreign_bags import (
    FAR_MAP,
)

from aads_ros.geometry import transform_points

CAMERA, LIDAR = "unit_0", "unit_1"


def read_map_points(capture, lidar, number):
    stream = capture.sweeps[lidar]
    path = capture.path.compose_with(capture.rig[lidar].base_from_sensor)
    stamp_ns = int(stream.timing["stamp_ns"][number])
    return transform_points(
        path.interpolate_pose(stamp_ns), stream.read(number).deskew_points(path, stamp_ns)
    )


def get_camera_pose(capture, name, number=4):
    return (
        capture.path.interpolate_pose(capture.images[name].timing["stamp_ns"][number])
        @ capture.rig[name].base_from_sensor
    )


def assert_same_drive(capture, drive, lidar=LIDAR, camera=CAMERA):
    np.testing.assert_allclose(
        read_map_points(capture, lidar, 4),
        transform_points(FAR_MAP, read_map_points(drive, "top", 4)),
        atol=0.01,
        rtol=0,
    )
    np.testing.assert_allclose(
        get_camera_pose(capture, camera),
        FAR_MAP @ get_camera_pose(drive, "front"),
        atol=1e-6,
        rtol=0,
    )
    assert (
        np.abs(capture.images[camera].read(4).astype(int) - drive.images["front"].read(4)).mean()
        < 6
    )


def drop_topics(bag_messages, ending):
    return [message for message in bag_messages if not message[1].endswith(ending)]


def copy_topic(bag_messages, topic, new_topic):
    return [(log_ns, new_topic, *rest) for log_ns, name, *rest in bag_messages if name == topic]


def has_note(capture, pattern):
    return any(re.search(pattern, note) for note in capture.notes)
