import pytest
from message_checks import STAMP_NS

from aads_ros.messages import serialization
from aads_ros.messages.primitives import make_header


@pytest.mark.parametrize(
    ("msgtype", "prefix"),
    [
        ("tf2_msgs/msg/TFMessage", "e369d0f05a23ae52508854b66f6aa043"),
        ("autoware_perception_msgs/msg/TrackedObjects", "3559bd4e62ce8a4d96e32720c02bbe656cc090bb"),
    ],
)
def test_type_hashes_equal_those_of_the_compiled_types(msgtype, prefix):
    assert serialization.get_type_store().hash_rihs01(msgtype).startswith(f"RIHS01_{prefix}")


@pytest.mark.parametrize("little_endian", [True, False])
def test_the_leading_stamp_is_read_in_either_byte_order(little_endian):
    data = serialization.get_type_store().serialize_cdr(
        make_header(STAMP_NS, "map"), "std_msgs/msg/Header", little_endian=little_endian
    )
    assert serialization.read_leading_stamp_ns(bytes(data)) == STAMP_NS


def test_only_types_that_begin_with_a_time_are_stamped():
    msgtypes = "sensor_msgs/Image", "rosgraph_msgs/Clock", "tf2_msgs/TFMessage", "std_msgs/String"
    assert list(map(serialization.is_stamped, msgtypes)) == [True, True, False, False]
