"""Round trips through CDR, and sample data, for the tests of message builders."""

from importlib import import_module

import numpy as np
import pytest

from aads_ros.labels import AGENT, Category
from aads_ros.messages.encoder import EncodingContext, EncodingOptions
from aads_ros.messages.serialization import deserialize_message, serialize_message

STAMP_NS = 1_317_042_272_335_337_762


def convert_to_ros(message):
    """Serialize `message`, and deserialize it with the compiled ROS type."""
    serialization = pytest.importorskip("rclpy.serialization")
    package, _, type_name = message.__msgtype__.split("/")
    message_class = getattr(import_module(f"{package}.msg"), type_name)
    return serialization.deserialize_message(serialize_message(message), message_class)


def round_trip(message):
    """Serialize and deserialize `message` without ROS, for types that are not installed."""
    return deserialize_message(serialize_message(message), message.__msgtype__)


def make_agents():
    """Return a car and a pedestrian 80 km from the origin, both heading along y at 5 m/s."""
    agents = np.zeros(2, AGENT)
    agents["id"], agents["category"] = (7, 8), (Category.CAR, Category.PEDESTRIAN)
    agents["position"], agents["size"] = (80_000.01, 2, 1), (4, 2, 1.5)
    agents["rpy_rad"], agents["velocity"] = (0, 0, np.pi / 2), (0, 5, 0)
    return agents


def make_context(sensor, **options):
    """Return the encoding context of `sensor` at `STAMP_NS`, with the topic's `options`."""
    return EncodingContext(
        sensor=sensor,
        stamp_ns=STAMP_NS,
        frame_id=sensor.name,
        base_frame_id="base_link",
        base_from_sensor=sensor.base_from_sensor,
        options=EncodingOptions(**options),
    )
