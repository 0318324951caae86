"""The nodes with a stack that sends poses or commands."""

import math
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from ros_runs import STEP_NS, get_position

from aads_ros.ego.state import make_planar_pose
from aads_ros.messages import primitives
from aads_ros.messages.serialization import make_message
from aads_ros.messages.state import read_request_message
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions
from aads_ros.scene.ground import Ground
from aads_ros.synthetic import Street, make_rig, record

EXAMPLES = Path(__file__).parents[2] / "examples"
POINTS, STATE, CLOUD = "/aads/top/points", "/aads/state", "sensor_msgs/PointCloud2"
TF = "tf2_msgs/TFMessage"
LIDAR_ONLY = "--sensor", "top", "--traffic", "none", "--wait-for", "stack"


def make_odometry(stamp_ns, x, frame="map", xyzw=(0, 0, 0, 1), child="base_link"):
    pose = make_message(
        "geometry_msgs/PoseWithCovariance", pose=primitives.make_pose((x, 0.5, 0), xyzw)
    )
    header = primitives.make_header(stamp_ns, frame)
    return make_message("nav_msgs/Odometry", header=header, child_frame_id=child, pose=pose)


def get_sweep_positions(stack):
    """Where the ego was at the start and end of each sweep, by stamp."""
    requests = map(read_request_message, stack.get_messages(STATE))
    return {s.stamp_ns: s.path.interpolate_pose([s.stamp_ns, s.end_ns])[:, :3, 3] for s in requests}


def test_sensors_follow_the_stacks_poses_and_survive_bad_ones(stack, street_scene):
    from std_srvs.srv import Trigger

    stack.subscribe_topic(POINTS, CLOUD)
    stack.subscribe_topic(STATE, CLOUD)
    publish_odometry = stack.node.create_publisher(
        "/aads/ego/odometry", "nav_msgs/Odometry", False, depth=99
    ).publish_message
    publish_pose = stack.node.create_publisher(
        "/aads/ego/pose", "geometry_msgs/PoseStamped"
    ).publish_message
    run = stack.start_run(street_scene, "--ego", "external", "--paused", *LIDAR_ONLY)
    stack.wait_until(lambda: stack.get_diagnostics("aads: input"))
    origin_ns = stack.now_ns

    def get_step_ns(steps):
        return origin_ns + round(steps * STEP_NS)

    def step_to(steps):
        while stack.now_ns < get_step_ns(steps):
            expected_ns = stack.now_ns + STEP_NS
            stack.call_service("/aads/step", Trigger)
            stack.wait_until(lambda expected_ns=expected_ns: stack.now_ns == expected_ns)

    step_to(4)
    # A late frame is dropped if a newer one is queued, so each sweep is awaited before the next.
    for message in (
        make_odometry(get_step_ns(-0.5), 1.0),
        make_odometry(get_step_ns(1), math.nan),
        make_odometry(get_step_ns(1), 1.0, xyzw=(0, 0, 0, 0)),
        make_odometry(get_step_ns(1), 1.0, frame="odom"),
        make_odometry(get_step_ns(1), 1.0, child="trailer"),
        make_odometry(get_step_ns(1.5), 2.0),
        make_odometry(get_step_ns(1.0), 9.0),  # back in time
    ):
        publish_odometry(message)
    stack.wait_until(lambda: get_step_ns(0) in stack.get_stamps_ns(POINTS))
    publish_odometry(make_odometry(get_step_ns(2.5), 2.5))
    stack.wait_until(lambda: get_step_ns(1) in stack.get_stamps_ns(POINTS))
    publish_odometry(make_odometry(get_step_ns(2.9), 8.0))  # a jump
    publish_odometry(make_odometry(get_step_ns(4.0), 8.0))
    stack.wait_until(lambda: get_step_ns(3) in stack.get_stamps_ns(POINTS))
    step_to(12)
    stack.wait_until(lambda: stack.get_diagnostics("aads: input")[-1][0] == "poses have stopped")
    for steps in (11, 12):
        header = primitives.make_header(get_step_ns(steps), "/map")
        publish_pose(
            make_message(
                "geometry_msgs/PoseStamped", header=header, pose=primitives.make_pose((8, 0.5, 0))
            )
        )
    stack.wait_until(
        lambda: (
            get_step_ns(11) in stack.get_stamps_ns(POINTS)
            and get_step_ns(11) in stack.get_stamps_ns(STATE)
        )
    )

    assert stack.get_stamps_ns(POINTS) == [
        get_step_ns(0),
        get_step_ns(1),
        get_step_ns(3),
        get_step_ns(11),
    ]
    poses = get_sweep_positions(stack)
    assert poses[get_step_ns(1)][:, 0] == pytest.approx((1.75, 2.25))
    assert poses[get_step_ns(3)][0, 2] == pytest.approx(
        Ground(street_scene).height_at((8, 0.5)), abs=0.02
    )
    assert run.wait_for_exit(interrupt=True) == 0 and run.summary["pose_jumps"] == 1
    reasons = " ".join(run.summary["ignored_messages"])
    for cause in ("NaN", "quaternion", "'odom'", "'trailer'", "back in time"):
        assert cause in reasons and cause in run.log


def test_an_anchored_stack_on_its_own_clock_sends_tf_and_keeps_its_transforms(
    stack, street_scene, tmp_path
):
    (tmp_path / "start.yaml").write_text("ego: {start: {along_m: 3, left_m: 1}}")
    stack.subscribe_topic(POINTS, CLOUD)
    stack.subscribe_topic(STATE, CLOUD)
    stack.subscribe_topic("/tf", TF)
    stack.subscribe_topic("/tf_static", TF, latched=True)
    tf_publisher = stack.node.create_publisher("/tf", TF)
    mount = primitives.make_tf_message(
        0, [("base_link", "top", street_scene.rig["top"].mount.pose)]
    )
    stack.node.create_publisher("/tf_static", TF, latched=True).publish_message(mount)
    arguments = "--ego", "external", "--pose-from-tf", "--clock", "stack", "--anchor"
    run = stack.start_run(
        street_scene, *arguments, *LIDAR_ONLY, "--scenario", tmp_path / "start.yaml"
    )
    start_ns, sent_stamps_ns = time.time_ns(), []

    def send_transform():
        sent_stamps_ns.append(start_ns + len(sent_stamps_ns) * STEP_NS // 5)
        tf_publisher.publish_message(
            primitives.make_tf_message(
                sent_stamps_ns[-1], [("odom", "base_link", make_planar_pose(2, 0, 0))]
            )
        )
        time.sleep(0.02)

    stack.wait_until(
        lambda: len(stack.raw[POINTS]) > 3 and len(stack.raw["/tf_static"]) > 2, send_transform
    )
    assert (
        not stack.raw["/clock"]
        and start_ns <= stack.get_stamps_ns(POINTS)[-1] <= sent_stamps_ns[-1]
    )
    assert [*get_sweep_positions(stack).values()][-1][0, :2] == pytest.approx((5, 1), abs=0.1)
    assert {link.header.frame_id for m in stack.get_messages("/tf") for link in m.transforms} == {
        "odom"
    }
    static = [
        (t.header.frame_id, t.child_frame_id)
        for m in stack.get_messages("/tf_static")
        for t in m.transforms
    ]
    assert static.count(("base_link", "top")) == 1 and ("map", "odom") in static
    assert run.wait_for_exit(interrupt=True) == 0


def test_lockstep_waits_for_the_stacks_pose_and_topic_until_it_times_out(stack, street_scene):
    stack.subscribe_topic(POINTS, CLOUD)
    msgtype = "geometry_msgs/PoseWithCovarianceStamped"
    poses = stack.node.create_publisher("/aads/ego/pose_with_covariance", msgtype)
    plans = stack.node.create_publisher("/plan", "nav_msgs/Path")
    lockstep_options = "--lockstep", "--wait-topic", "/plan", "--timeout", 4
    run = stack.start_run(street_scene, "--ego", "external", *lockstep_options, *LIDAR_ONLY)
    stack.wait_until(lambda: stack.raw["/clock"])
    last_plan_ns = stack.now_ns + 3 * STEP_NS

    def send_pose_and_plan():
        message = make_odometry(stack.now_ns, 1.0)
        poses.publish_message(make_message(msgtype, header=message.header, pose=message.pose))
        plans.publish_message(
            make_message(
                "nav_msgs/Path", header=primitives.make_header(min(stack.now_ns, last_plan_ns))
            )
        )
        time.sleep(0.01)

    assert stack.spin_until_exit(run, send_pose_and_plan) != 0
    assert (
        stack.now_ns == last_plan_ns + STEP_NS and stack.get_stamps_ns(POINTS)[-1] == last_plan_ns
    )
    assert "aads: lockstep waited 4 s for /plan" in run.log and not run.summary["passed"]


def test_autoware_drives_the_vehicle_and_rviz_sets_its_pose(stack, street_scene):
    import rclpy

    from aads_ros.messages.services import register_service
    from aads_ros.nodes.client import call_service
    from aads_ros.nodes.ego_node.node import CONTROL_MODE_REQUEST, CONTROL_MODE_SERVICE

    status = {
        "velocity_status": "autoware_vehicle_msgs/VelocityReport",
        "steering_status": "autoware_vehicle_msgs/SteeringReport",
        "gear_status": "autoware_vehicle_msgs/GearReport",
        "turn_indicators_status": "autoware_vehicle_msgs/TurnIndicatorsReport",
    }
    topic_types = {
        "/sensing/lidar/top/pointcloud_raw_ex": CLOUD,
        "/sensing/imu/tamagawa/imu_raw": "sensor_msgs/Imu",
        "/sensing/gnss/pose_with_covariance": "geometry_msgs/PoseWithCovarianceStamped",
        "/aads/ground_truth/tracked_objects": "autoware_perception_msgs/TrackedObjects",
    }
    topic_types |= {f"/vehicle/status/{name}": msgtype for name, msgtype in status.items()}
    for topic, msgtype in {**topic_types, "/tf": TF}.items():
        stack.subscribe_topic(topic, msgtype)
    publisher = stack.node.create_publisher
    controls = publisher("/control/command/control_cmd", "autoware_control_msgs/Control")
    gears = publisher("/control/command/gear_cmd", "autoware_vehicle_msgs/GearCommand")
    msgtype = "autoware_vehicle_msgs/TurnIndicatorsCommand"
    indicators = publisher("/control/command/turn_indicators_cmd", msgtype)
    initial_poses = publisher("/initialpose", "geometry_msgs/PoseWithCovarianceStamped")
    run = stack.start_run(
        street_scene, "--ego", "vehicle", "--profile", "autoware", "--hold", *LIDAR_ONLY
    )
    stack.wait_until(
        lambda: all(stack.raw[topic] for topic in topic_types) and stack.raw["/diagnostics"]
    )
    assert stack.get_diagnostics("aads: world")[-1][0] == "held"
    assert (
        stack.get_last_message("/sensing/lidar/top/pointcloud_raw_ex").header.frame_id
        == "velodyne_top"
    )

    initial_pose = make_odometry(0, 6.0)
    initial_poses.publish_message(
        make_message(
            "geometry_msgs/PoseWithCovarianceStamped",
            header=initial_pose.header,
            pose=initial_pose.pose,
        )
    )
    stack.wait_until(
        lambda: get_position(stack.get_last_message("/sensing/gnss/pose_with_covariance"))[0] > 5.5
    )
    lateral = make_message("autoware_control_msgs/Lateral", steering_tire_angle=0.1)
    pedal = make_message("autoware_control_msgs/Longitudinal", velocity=-2.0, acceleration=1.0)

    def send_reverse_command():
        gears.publish_message(make_message("autoware_vehicle_msgs/GearCommand", command=20))
        indicators.publish_message(make_message(msgtype, command=2))
        if stack.get_last_message("/vehicle/status/gear_status").report == 20:
            controls.publish_message(
                make_message("autoware_control_msgs/Control", lateral=lateral, longitudinal=pedal)
            )

    stack.wait_until(
        lambda: (
            stack.get_last_message("/vehicle/status/velocity_status").longitudinal_velocity < -1
        ),
        send_reverse_command,
    )
    assert stack.get_last_message(
        "/vehicle/status/steering_status"
    ).steering_tire_angle == pytest.approx(0.1, abs=0.01)
    assert stack.get_last_message("/vehicle/status/turn_indicators_status").report == 2
    stack.wait_until(lambda: stack.get_diagnostics("aads: world")[-1][0] == "running")
    assert not stack.raw["/tf"]
    register_service(CONTROL_MODE_SERVICE, CONTROL_MODE_REQUEST, "bool success")
    caller = rclpy.create_node("caller")
    granted = [
        call_service(caller, "/control/control_mode_request", mode=m).success for m in (1, 4)
    ]
    caller.destroy_node()
    assert granted == [True, False]
    assert run.wait_for_exit(interrupt=True) == 0


@pytest.fixture(scope="module")
def long_street(tmp_path_factory):
    capture = record(
        Street(length_m=36, speed_mps=15), make_rig(cameras=0, columns=512), boxes=True
    )
    directory = tmp_path_factory.mktemp("long") / "scene"
    return build_scene(capture, directory, BuildOptions(key_spacing_m=2.0))


@pytest.mark.parametrize("brakes", [True, False])
def test_the_example_stack_passes_the_pedestrian_only_with_its_brakes(
    stack, long_street, tmp_path, brakes
):
    scenario = yaml.safe_load((EXAMPLES / "scenarios/pedestrian.yaml").read_text())
    scenario["ego"]["start"] = {"left_m": 0.4, "yaw_deg": 3}  # it has to find its lane, too
    (tmp_path / "pedestrian.yaml").write_text(yaml.safe_dump(scenario))
    stack.subscribe_topic("/aads/events", "std_msgs/String")
    stack.subscribe_topic("/aads/ego/odometry", "nav_msgs/Odometry", depth=5000)
    command = [sys.executable, EXAMPLES / "lane_keeper.py", "--ros-args"]
    command += ["-r", f"points:={POINTS}", "-p", f"brakes:={str(brakes).lower()}"]
    arguments = "--ego", "vehicle", "--scenario", tmp_path / "pedestrian.yaml"
    lockstep_options = "--lockstep", "--wait-topic", "/aads/ego/cmd_vel_stamped", "--wait-lag", 0.1
    with subprocess.Popen(command) as example:
        try:
            run = stack.start_run(long_street, *arguments, *lockstep_options, *LIDAR_ONLY)
            status = stack.spin_until_exit(run)
        finally:
            example.terminate()
    assert (status == 0) == brakes == run.summary["passed"], run.log
    speeds = [message.twist.twist.linear.x for message in stack.get_messages("/aads/ego/odometry")]
    assert abs(get_position(stack.get_last_message("/aads/ego/odometry"))[1]) < 0.4
    if brakes:
        assert min(speeds[int(np.argmax(speeds)) :]) == 0 and run.summary["min_gap_m"] > 0.3
    else:
        assert "collision with pedestrian" in run.log.splitlines()[-1]
        assert '"kind": "collision"' in stack.get_last_message("/aads/events").data
        assert "collision" in stack.get_diagnostics("aads: event")[-1][0]
