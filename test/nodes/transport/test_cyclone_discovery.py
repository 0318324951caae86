"""A run against real Cyclone DDS participants, all on the loopback interface."""

import os
import socket
import time
from contextlib import ExitStack, suppress

import pytest
from ros_runs import TIMEOUT_S

from aads_ros.files import CONFIG_DIRECTORY

pytest.importorskip("cyclonedds")
psutil = pytest.importorskip("psutil")

from cyclonedds.domain import Domain, DomainParticipant  # noqa: E402
from cyclonedds.idl import make_idl_struct, types  # noqa: E402
from cyclonedds.sub import DataReader  # noqa: E402
from cyclonedds.topic import Topic  # noqa: E402

PARTICIPANT_COUNT = 100
Clock = make_idl_struct(
    "Clock", "rosgraph_msgs::msg::dds_::Clock_", {"sec": types.int32, "nanosec": types.uint32}
)


def make_config(multicast, discovery):
    interface = f'<Interfaces><NetworkInterface name="lo" multicast="{multicast}"/></Interfaces>'
    return f"<General>{interface}</General><Discovery>{discovery}</Discovery>"


NO_INDEX = "<ParticipantIndex>none</ParticipantIndex>"
CONFIGS = {
    # Autoware's file. "true" is what "default" means after its `ip link set lo multicast on`.
    "autoware": make_config("true", NO_INDEX),
    "autoware without multicast": make_config("default", NO_INDEX),
    "unicast, last index": make_config("false", "<ParticipantIndex>119</ParticipantIndex>"),
    "shipped": (CONFIG_DIRECTORY / "cyclonedds_loopback.xml").read_text(),
}


def wait_for_clock(config, domain_id, participant_count, run):
    domain = Domain(domain_id, config)
    participants = [DomainParticipant(domain_id) for _ in range(participant_count)]
    waiting = [DataReader(each, Topic(each, "rt/clock", Clock)) for each in participants]
    deadline_s = time.monotonic() + TIMEOUT_S
    while waiting := [reader for reader in waiting if not reader.take()]:
        assert time.monotonic() < deadline_s and run.process.poll() is None, run.log
        time.sleep(0.1)
    domain.__del__()  # the next configuration needs the domain id


def test_cyclone_stacks_discover_a_run_that_binds_only_to_loopback(
    stack, street_scene, monkeypatch
):
    domain_id = int(os.environ["ROS_DOMAIN_ID"])
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_cyclonedds_cpp")
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "1")
    with ExitStack() as sockets:
        for index in range(PARTICIPANT_COUNT):  # a stack that started first holds these ports
            holder = sockets.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            with suppress(OSError):
                holder.bind(("127.0.0.1", 7410 + 250 * domain_id + 2 * index))
        arguments = "--loop", "--sensor", "top", "--traffic", "none", "--speed", 0.1
        run = stack.start_run(street_scene, *arguments)
        for name, config in CONFIGS.items():
            wait_for_clock(config, domain_id, PARTICIPANT_COUNT if name == "autoware" else 1, run)
    processes = map(psutil.Process, run.get_node_pids().values())
    addresses = {each.laddr.ip for process in processes for each in process.net_connections()}
    assert addresses == {"127.0.0.1", "239.255.0.1"}
    assert run.wait_for_exit(interrupt=True) == 0
