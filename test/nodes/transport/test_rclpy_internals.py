"""These tests fail when rclpy changes the private interfaces that the nodes rely on."""

import time

import pytest

pytest.importorskip("rclpy")

from std_msgs.msg import String
from std_srvs.srv import Trigger

from aads_ros.errors import AadsError
from aads_ros.messages.serialization import deserialize_message
from aads_ros.nodes.transport import rclpy_internals as internals
from aads_ros.nodes.transport.dds_environment import get_rclpy_major_version

TIMEOUT_S = 60.0


def test_the_installed_rclpy_is_within_the_version_bound():
    assert internals.check_rclpy_version(get_rclpy_major_version()) is None


def test_an_older_rclpy_is_refused_and_a_newer_one_warns():
    with pytest.raises(AadsError, match="rclpy 3 is too old; source ROS 2 Jazzy"):
        internals.check_rclpy_version(3)
    assert "rclpy 10 is untested" in internals.check_rclpy_version(10)


def test_the_wait_set_returns_only_ready_subscriptions_with_their_bytes_and_times(stack):
    node = stack.node.node
    idle, active = (node.create_subscription(String, t, print, 1, raw=True) for t in ("a", "b"))
    publisher = node.create_publisher(String, "b", 1)
    wait_set = internals.WaitSet(node.context, [idle, active], [])
    assert wait_set.wait_for_events(0.0) == ([], [])
    start_ns = time.time_ns()
    publisher.publish(String(data="text"))
    assert wait_set.wait_for_events(TIMEOUT_S) == ([active], [])
    ((data, info),) = internals.take_messages(active)
    assert deserialize_message(data, "std_msgs/String").data == "text"
    assert start_ns <= info["source_timestamp"] <= time.time_ns()


def test_a_service_request_gets_its_callbacks_response(stack):
    import rclpy

    node = stack.node.node
    service = node.create_service(Trigger, "ping", lambda *_: Trigger.Response(message="pong"))
    client = node.create_client(Trigger, "ping")
    assert client.wait_for_service(TIMEOUT_S)
    future = client.call_async(Trigger.Request())
    wait_set = internals.WaitSet(node.context, [], [service])
    assert wait_set.wait_for_events(TIMEOUT_S) == ([], [service])
    internals.answer_request(service)
    rclpy.spin_until_future_complete(node, future, timeout_sec=TIMEOUT_S)
    assert future.result().message == "pong"
