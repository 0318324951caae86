"""A run's LiDAR packets on their topic, and over UDP to a socket of the test."""

import socket
from contextlib import suppress

import pytest
import yaml

pytest.importorskip("rclpy")

from aads_ros.errors import AadsError
from aads_ros.messages.profile import read_profile
from aads_ros.nodes.options import RunOptions
from aads_ros.nodes.startup.run_plan import RunPlan
from aads_ros.nodes.transport.udp_publisher import create_sensor_publishers
from aads_ros.sensors.rig import Rig

TOPIC = "/aads/top/velodyne_packets"


@pytest.fixture
def receiver():
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as receiver:
        receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        receiver.bind(("127.0.0.1", 0))
        receiver.setblocking(False)
        yield receiver


def describe_lidar(name, receiver):
    packets = {"product": "vlp16", "udp": {"port": receiver.getsockname()[1]}}
    return {"name": name, "model": "vlp16", "mount": {"xyz": [1, 0, 1.9]}, "packets": packets}


def test_the_datagrams_are_the_packets_of_the_topic(stack, street_scene, tmp_path, receiver):
    (tmp_path / "rig.yaml").write_text(
        yaml.safe_dump({"lidars": [describe_lidar("top", receiver)]})
    )
    stack.subscribe_topic(TOPIC, "velodyne_msgs/VelodyneScan")
    arguments = "--traffic", "none", "--lockstep", "--seconds", 0.2, "--wait-for", TOPIC
    run = stack.start_run(street_scene, "--rig", tmp_path / "rig.yaml", *arguments)
    datagrams = []

    def receive_datagrams():
        with suppress(BlockingIOError):
            while True:
                datagrams.append(receiver.recv(2000))

    assert stack.spin_until_exit(run, receive_datagrams) == 0
    receive_datagrams()
    packets = [
        packet.data.tobytes() for scan in stack.get_messages(TOPIC) for packet in scan.packets
    ]
    assert datagrams == packets and len(packets) == 2 * 76
    assert "leaked" not in run.log


def test_a_profile_that_deskews_is_refused(street_scene, tmp_path, receiver):
    (rig := tmp_path / "rig.yaml").write_text(
        yaml.safe_dump({"lidars": [describe_lidar("top", receiver)]})
    )
    with pytest.raises(AadsError, match="top has packets, so the profile's deskew must be false"):
        RunPlan(RunOptions(scene=street_scene.root, rig=rig, profile="autoware_localized"))


def test_two_lidars_may_not_share_a_port(stack, receiver):
    rig = Rig.model_validate({"lidars": [describe_lidar(name, receiver) for name in ("a", "b")]})
    channels = [channel for channel in read_profile().list_channels(rig) if channel.sensor]
    with pytest.raises(AadsError, match=r"a and b both send to 127\.0\.0\.1"):
        create_sensor_publishers(stack.node, channels)
