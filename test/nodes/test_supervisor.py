"""Interrupts, killed processes, slow subscribers, and machines that are short of disk space."""

import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from ros_runs import STEP_NS, TIMEOUT_S, is_alive, read_bag

from aads_ros.errors import AadsError
from aads_ros.messages.bag import BagWriter, recover
from aads_ros.messages.serialization import read_leading_stamp_ns
from aads_ros.nodes.options import RunOptions
from aads_ros.nodes.supervisor import run_nodes

POINTS, CLOUD = "/aads/top/points", "sensor_msgs/PointCloud2"
LIDAR_ONLY = "--loop", "--sensor", "top", "--traffic", "none", "--wait-for", "stack"
SUBSCRIBER = """
import rclpy
from sensor_msgs.msg import PointCloud2
rclpy.init()
node = rclpy.create_node("victim")
node.create_subscription(PointCloud2, "/aads/top/points", lambda _: print(flush=True), 5)
rclpy.spin(node)
"""


def wait_for_sweeps(stack, count):
    expected_count = len(stack.raw[POINTS]) + count
    stack.wait_until(lambda: len(stack.raw[POINTS]) >= expected_count)


def test_frozen_and_killed_subscribers_late_frames_and_ctrl_c(stack, street_scene, tmp_path):
    stack.subscribe_topic(POINTS, CLOUD)
    with subprocess.Popen([sys.executable, "-c", SUBSCRIBER], stdout=subprocess.PIPE) as victim:
        try:
            waiting = "--wait-for", "victim", "--record", tmp_path / "bag"
            run = stack.start_run(street_scene, *LIDAR_ONLY, *waiting)
            wait_for_sweeps(stack, 1)
            victim.stdout.readline()
            victim.send_signal(signal.SIGSTOP)
            wait_for_sweeps(stack, 10)
        finally:
            victim.kill()
    wait_for_sweeps(stack, 5)

    nodes = run.get_node_pids()
    os.kill(nodes["lidar"], signal.SIGSTOP)
    resume_ns = stack.now_ns + 10 * STEP_NS
    stack.wait_until(lambda: stack.now_ns >= resume_ns)
    os.kill(nodes["lidar"], signal.SIGCONT)
    stack.wait_until(lambda: stack.get_stamps_ns(POINTS)[-1] >= resume_ns)
    assert resume_ns - 6 * STEP_NS not in stack.get_stamps_ns(POINTS)

    assert run.wait_for_exit(interrupt=True) == 0 and not any(map(is_alive, nodes.values()))
    assert run.summary["sensors"]["top"]["dropped"] >= 5
    assert "slower than real time" in run.log and "overloaded: dropped" in run.log
    recorded = read_bag(tmp_path / "bag")[0][POINTS]
    assert set(stack.get_stamps_ns(POINTS)) <= set(map(read_leading_stamp_ns, recorded))


def test_a_killed_recorder_ends_the_run_and_its_bag_is_recovered(stack, street_scene, tmp_path):
    stack.subscribe_topic(POINTS, CLOUD)
    run = stack.start_run(street_scene, *LIDAR_ONLY, "--lockstep", "--record", tmp_path / "bag")
    wait_for_sweeps(stack, 25)
    nodes = run.get_node_pids()
    os.kill(nodes["recorder"], signal.SIGKILL)
    assert stack.spin_until_exit(run) != 0 and not any(map(is_alive, nodes.values()))
    assert "the recorder node ended with signal SIGKILL" in run.log.splitlines()[-1]
    assert not run.summary["passed"]
    recover(tmp_path / "bag", tmp_path / "saved")
    saved = list(map(read_leading_stamp_ns, read_bag(tmp_path / "saved")[0][POINTS]))
    assert saved == stack.get_stamps_ns(POINTS)[: len(saved)]
    assert stack.get_stamps_ns(POINTS)[-1] - saved[-1] <= 10 * STEP_NS


def test_an_earlier_bag_is_replaced_only_once_a_frame_is_recorded(stack, street_scene, tmp_path):
    bag = tmp_path / "bags/bag"
    with BagWriter(bag) as writer:
        writer.add_topic("/earlier", "rosgraph_msgs/msg/Clock")
        writer.write_message("/earlier", 0, bytes(12))
    arguments = *LIDAR_ONLY, "--record", bag, "--overwrite"
    stack.subscribe_topic(POINTS, CLOUD)

    # While paused, the clock runs but does not reach the end of the first sweep.
    run = stack.start_run(street_scene, *arguments, "--paused")
    stack.wait_until(lambda: list(bag.parent.glob(".bag-*/bag/bag.mcap")))
    assert run.wait_for_exit(interrupt=True) != 0
    assert "the earlier bag is kept" in run.log.splitlines()[-1]
    assert list(read_bag(bag)[0]) == ["/earlier"] and list(bag.parent.iterdir()) == [bag]

    assert stack.spin_until_exit(stack.start_run(street_scene, *arguments, "--seconds", 1)) == 0
    messages = read_bag(bag)[0]
    assert messages[POINTS] and messages["/tf_static"] and "/earlier" not in messages
    assert list(bag.parent.iterdir()) == [bag]


def test_a_second_clock_is_rejected_and_nodes_end_with_their_supervisor(stack, street_scene):
    first = stack.start_run(street_scene, *LIDAR_ONLY)
    stack.wait_until(lambda: stack.raw["/clock"])
    second = stack.start_run(street_scene, *LIDAR_ONLY)
    assert stack.spin_until_exit(second) != 0 and "another node publishes /clock" in second.log
    nodes, deadline_s = first.get_node_pids(), time.monotonic() + TIMEOUT_S
    first.process.kill()
    while any(map(is_alive, nodes.values())):
        assert time.monotonic() < deadline_s
        time.sleep(0.05)


def test_a_node_that_is_still_loading_ends_with_its_supervisor(stack, street_scene):
    run, deadline_s = stack.start_run(street_scene, *LIDAR_ONLY), time.monotonic() + TIMEOUT_S
    children = Path(f"/proc/{run.process.pid}/task/{run.process.pid}/children")
    stack.wait_until(lambda: len(children.read_text().split()) == 3)
    ego = Path("/proc", children.read_text().split()[-1])
    stack.wait_until(lambda: "aads_ros.nodes" in (ego / "cmdline").read_text())
    nodes = [Path("/proc", pid) for pid in children.read_text().split()]
    stack.wait_until(lambda: all("numpy" in (node / "maps").read_text() for node in nodes))
    run.process.kill()
    while any(is_alive(int(node.name)) for node in nodes):
        assert time.monotonic() < deadline_s
        time.sleep(0.05)


def test_a_write_that_fails_ends_the_run_with_its_cause(stack, street_scene, tmp_path):
    stack.subscribe_topic(POINTS, CLOUD)
    run = stack.start_run(street_scene, *LIDAR_ONLY, "--lockstep", "--record", tmp_path / "bag")
    wait_for_sweeps(stack, 8)
    limit = (tmp_path / "bag/bag.mcap").stat().st_size + 100_000
    resource.prlimit(run.get_node_pids()["recorder"], resource.RLIMIT_FSIZE, (limit, limit))
    assert stack.spin_until_exit(run) != 0
    assert run.log.splitlines()[-1].startswith(f"aads: {tmp_path / 'bag'}: File too large")
    assert recover(tmp_path / "bag", tmp_path / "saved") > 0


def test_a_small_dev_shm_and_a_full_disk(stack, street_scene, tmp_path):
    """The run gets file systems of its own, and its bag is copied out of them afterwards."""
    private = "unshare", "--map-root-user", "--mount"
    if subprocess.run([*private, "mount", "-t", "tmpfs", "none", tmp_path], check=False).returncode:
        pytest.skip("this user may not make mounts of their own")
    (disk := tmp_path / "disk").mkdir()
    script = """mount -t tmpfs -o size=30m none /dev/shm && mount -t tmpfs -o size=36m none "$0" &&
        "$@"; status=$?; cp -r "$0/bag" "$0/.."; exit $status"""
    arguments = *LIDAR_ONLY[:-2], "--lockstep", "--record", disk / "bag"
    run = stack.start_run(street_scene, *arguments, prefix=[*private, "sh", "-c", script, disk])
    assert run.wait_for_exit() != 0
    assert "/dev/shm has only" in run.log and "the disk is full" in run.log.splitlines()[-1]
    stamps = list(map(read_leading_stamp_ns, read_bag(tmp_path / "bag")[0][POINTS]))
    assert len(stamps) > 2 and stamps == list(range(stamps[0], stamps[-1] + 1, STEP_NS))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"scene": "nowhere"}, "nowhere: not a scene"),
        ({"profile": "apollo"}, "neither a file nor one of"),
        ({"sensors": ["roof"]}, "no sensor 'roof'"),
        ({"ego": "driver"}, "ego: Input should be 'recorded'"),
        ({"seconds": float("nan")}, "seconds"),
        ({"speed": True}, "speed: .*number.*it is 'true'"),
        ({"secnds": 3}, "did you mean 'seconds'"),
        ({"wait_topic": "/plan"}, "needs lockstep"),
        ({"wait_for": ["a b"]}, "not a ROS name"),
        ({"anchor": True}, "need ego 'external'"),
        ({"record": "."}, "already exists"),
        ({"record": "kept", "overwrite": True}, "it contains .*notes.txt"),
        ({"record": "kept/notes.txt/bag"}, "cannot be written"),
        ({"record": "bag", "record_topics": ["/radar*"]}, "no topic matches"),
    ],
)
def test_a_faulty_request_is_rejected_before_anything_starts(
    street_scene, tmp_path, monkeypatch, values, cause
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kept").mkdir()
    (tmp_path / "kept/notes.txt").write_text("mine")
    with pytest.raises(AadsError, match=cause):
        run_nodes(RunOptions.from_values({"scene": street_scene.root, **values}))
    assert [path.name for path in tmp_path.rglob("*")] == ["kept", "notes.txt"]
