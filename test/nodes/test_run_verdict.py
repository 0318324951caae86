"""Verdicts, timeouts and instrument rates of `aads run`, over real ROS topics."""

import numpy as np
import pytest
from ros_runs import read_bag

from aads_ros.messages import primitives
from aads_ros.messages.serialization import make_message, read_leading_stamp_ns

LIDAR_ONLY = "--sensor", "top", "--traffic", "none"
POSE_TYPE = "geometry_msgs/PoseStamped"


def write_scenario(directory, text):
    (directory / "scenario.yaml").write_text(text)
    return "--scenario", directory / "scenario.yaml"


def make_pose_sender(stack, get_x_m, frame_id="map"):
    """Return a function that publishes the pose at `get_x_m(time_s)` for the current clock."""
    publisher = stack.node.create_publisher("/aads/ego/pose", POSE_TYPE)

    def send_pose():
        if stack.raw["/clock"]:
            time_s = (stack.now_ns - stack.get_stamps_ns("/clock")[0]) / 1e9
            header = primitives.make_header(stack.now_ns, frame_id)
            pose = primitives.make_pose((get_x_m(time_s), 0, 0))
            publisher.publish_message(make_message(POSE_TYPE, header=header, pose=pose))

    return send_pose


@pytest.mark.parametrize("frame_id", ["map", "odom"])
def test_scenario_passes_only_with_poses_in_the_map_frame(stack, street_scene, tmp_path, frame_id):
    scenario = write_scenario(tmp_path, "ego: {timeout_s: 1.5}")
    send_pose = make_pose_sender(stack, lambda time_s: 3 * time_s, frame_id)
    pacing = ["--lockstep"] if frame_id == "map" else []
    arguments = "--ego", "external", "--wait-for", "stack", *pacing, *scenario, *LIDAR_ONLY
    run = stack.start_run(street_scene, *arguments)
    status = stack.spin_until_exit(run, send_pose)
    assert (status == 0) == run.summary["passed"] == (frame_id == "map"), run.log
    if frame_id == "odom":
        assert "no usable pose" in run.log.splitlines()[-1]
        assert "the frame is 'odom'" in run.log.splitlines()[-1]


def test_terminated_scenario_fails_as_incomplete(stack, street_scene, tmp_path):
    scenario = write_scenario(tmp_path, "ego: {timeout_s: 600}")
    run = stack.start_run(street_scene, *scenario, "--speed", 0.01, *LIDAR_ONLY)
    stack.wait_until(lambda: stack.raw["/clock"])
    run.process.terminate()
    assert run.wait_for_exit() != 0
    assert "incomplete: the run ended by interrupt" in run.log.splitlines()[-1]


def test_unreleased_hold_times_out_and_prints_every_failure(stack, street_scene, tmp_path):
    scenario = write_scenario(tmp_path, "ego: {timeout_s: 4}")
    run = stack.start_run(street_scene, *scenario, "--hold", "--timeout", 4, *LIDAR_ONLY)
    assert stack.spin_until_exit(run) != 0
    timeout, hold = run.summary["failures"]
    assert "waited 4 s for /aads/start" in timeout and "hold was not released" in hold
    assert timeout in run.log and hold in run.log


def test_stack_clock_obeys_the_timeout(stack, street_scene):
    arguments = "--ego", "external", "--clock", "stack", "--timeout", 4
    run = stack.start_run(street_scene, *arguments, *LIDAR_ONLY)
    assert stack.spin_until_exit(run) != 0
    assert "waited 4 s for the ego's pose" in run.log.splitlines()[-1]


def test_failures_are_printed_without_a_scenario(stack, street_scene):
    run = stack.start_run(street_scene, "--ego", "external", "--seconds", 0.2, *LIDAR_ONLY)
    assert stack.spin_until_exit(run) == 0
    assert "failure: no usable pose was received" in run.log


def test_each_instrument_samples_at_its_own_rate(stack, street_scene, tmp_path):
    vehicle, bag = tmp_path / "vehicle.yaml", tmp_path / "bag"
    vehicle.write_text("{imu: {rate_hz: 200}, gnss: {rate_hz: 7}, wheels: {rate_hz: 30}}")
    arguments = "--vehicle", vehicle, "--lockstep", "--seconds", 1, "--record", bag
    run = stack.start_run(street_scene, *arguments, "--record-topic", "/aads/ego/*", *LIDAR_ONLY)
    assert stack.spin_until_exit(run) == 0
    messages, _ = read_bag(bag)
    for name, rate_hz in {"imu": 200, "gnss": 7, "wheel_odometry": 30, "odometry": 50}.items():
        stamps_ns = [read_leading_stamp_ns(data) for data in messages[f"/aads/ego/{name}"]]
        assert len(stamps_ns) == rate_hz + 1
        assert np.diff(stamps_ns) == pytest.approx(1e9 / rate_hz, abs=1)
