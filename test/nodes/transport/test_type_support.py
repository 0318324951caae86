"""These tests fail when rosidl changes the C layouts that raw message classes rely on."""

import ctypes

import pytest

pytest.importorskip("rclpy")

from sensor_msgs.msg import PointCloud2

from aads_ros.errors import AadsError
from aads_ros.messages.serialization import get_type_store, make_message, serialize_message
from aads_ros.nodes.transport import type_support

HASH_BYTES = 33  # a version byte and a SHA-256 digest


def read_identity(message_class):
    """Return the namespace, name, hash and described name that C code sees for `message_class`."""
    support = type_support.get_type_support(message_class)
    fast_dds = type_support.get_fast_dds_support(support)
    assert fast_dds.identifier == type_support.FAST_DDS_IDENTIFIER
    namespace, name = map(
        ctypes.string_at, type_support.FastDdsCallbacks.from_address(fast_dds.data)[:2]
    )
    address = ctypes.addressof(support)
    type_hash = ctypes.string_at(support.get_hash(address), HASH_BYTES)
    return (
        namespace,
        name,
        type_hash,
        ctypes.c_char_p.from_address(support.get_description(address)).value,
    )


def test_a_raw_class_has_the_identity_of_the_compiled_class():
    msgtype = "sensor_msgs/msg/PointCloud2"
    digest = bytes.fromhex(get_type_store().hash_rihs01(msgtype).removeprefix("RIHS01_"))
    expected = b"sensor_msgs::msg", b"PointCloud2", b"\x01" + digest, msgtype.encode()
    assert read_identity(PointCloud2) == expected
    assert read_identity(type_support.create_raw_class(msgtype)) == expected


def test_a_raw_class_carries_messages_and_advertises_its_hash(stack):
    msgtype = "ackermann_msgs/msg/AckermannDrive"
    raw_class, node = type_support.create_raw_class(msgtype), stack.node.node
    with pytest.raises(TypeError, match="raw only"):
        raw_class()
    stack.subscribe_topic("/drive", msgtype)
    node.create_publisher(raw_class, "/drive", 1).publish(
        serialize_message(make_message(msgtype, speed=2.5))
    )
    assert stack.node.wait_until(lambda: stack.raw["/drive"], timeout_s=60)
    assert stack.get_last_message("/drive").speed == 2.5
    (endpoint,) = node.get_publishers_info_by_topic("/drive")
    assert str(endpoint.topic_type_hash) == get_type_store().hash_rihs01(msgtype)


def test_an_unknown_type_is_refused_with_the_package_to_install():
    with pytest.raises(AadsError, match="not installed; install unknown_msgs"):
        type_support.get_message_class("unknown_msgs/msg/Thing")
