import pytest

pytest.importorskip("rclpy")

import rclpy
from ros_runs import TIMEOUT_S

from aads_ros.messages.contents import get_contents
from aads_ros.messages.serialization import get_full_type_name, make_message
from aads_ros.nodes.client import subscribe_topic


def test_every_published_type_arrives_whatever_its_qos(stack):
    msgtypes = sorted({content.msgtype for content in get_contents().values()})
    node, received = rclpy.create_node("reader"), {}
    for index in range(len(msgtypes)):
        subscribe_topic(
            node, f"topic{index}", lambda message, i=index: received.update({i: message})
        )
    best_effort = {}
    for index, msgtype in enumerate(msgtypes):
        is_latched = index % 2 == 0
        publisher = stack.node.create_publisher(f"topic{index}", msgtype, is_latched, is_latched)
        publisher.publish_message(make_message(msgtype))
        best_effort |= {} if is_latched else {index: publisher}

    def spin_reader():
        for index in best_effort.keys() - received.keys():
            best_effort[index].publish_message(make_message(msgtypes[index]))
        for _ in msgtypes:
            rclpy.spin_once(node, timeout_sec=0)
        return len(received) == len(msgtypes)

    assert stack.node.wait_until(spin_reader, TIMEOUT_S)
    node.destroy_node()
    for index, msgtype in enumerate(msgtypes):
        assert type(received[index]).__name__.endswith(get_full_type_name(msgtype).split("/")[-1])
    assert received[msgtypes.index("derived_object_msgs/ObjectArray")].objects == []
