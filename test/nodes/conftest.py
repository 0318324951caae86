import itertools
import os

import pytest
from ros_runs import Stack

_domains = itertools.count(os.getpid() * 7)
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])  # two run at once


@pytest.fixture
def stack(tmp_path, monkeypatch):
    rclpy = pytest.importorskip("rclpy")
    from aads_ros.nodes.transport.raw_node import RawNode

    monkeypatch.setenv("ROS_DOMAIN_ID", str(60 + 20 * (_WORKER % 2) + next(_domains) % 20))
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path / "ros_log"))
    rclpy.init(signal_handler_options=rclpy.SignalHandlerOptions.NO)
    stack = Stack(RawNode("stack"), tmp_path)
    stack.subscribe_topic("/clock", "rosgraph_msgs/Clock", depth=2000)
    stack.subscribe_topic("/diagnostics", "diagnostic_msgs/DiagnosticArray")
    yield stack
    for run in stack.runs:
        run.process.terminate()
        run.process.wait()
    stack.node.close()
    rclpy.shutdown()
