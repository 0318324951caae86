"""What Autoware's launch graph requires of the nodes."""

import numpy as np
from ros_runs import STEP_NS
from scipy.spatial import cKDTree

from aads_ros import Simulator
from aads_ros.ego.description import read_rig
from aads_ros.geometry import make_pose_from_rpy, transform_points
from aads_ros.messages.primitives import make_tf_message
from aads_ros.messages.profile import read_profile
from aads_ros.sensor_types.lidar.encoders import LAYOUTS
from aads_ros.sensors.rig import Rig

CLOUD, STATE = "/sensing/lidar/concatenated/pointcloud", "/localization/initialization_state"
POSE = "/localization/pose_twist_fusion_filter/pose"
LIDARS = "--sensor", "top", "--sensor", "left", "--sensor", "right", "--traffic", "none"
# The units of Autoware's diagnostics/localization.yaml that its localization nodes supply.
DIAGNOSTICS = (
    "ndt_scan_matcher: scan_matching_status",
    "localization_error_monitor: ellipse_error_status",
    "localization: ekf_localizer",
)


def test_the_localized_profile_replaces_sensing_and_localization(stack, street_scene):
    stack.subscribe_topic(CLOUD, "sensor_msgs/PointCloud2")
    stack.subscribe_topic(POSE, "geometry_msgs/PoseStamped")
    stack.subscribe_topic("/tf_static", "tf2_msgs/TFMessage", latched=True)
    arguments = "--profile", "autoware_localized", "--lockstep", "--wait-for", CLOUD, "--loop"
    run = stack.start_run(street_scene, *arguments, *LIDARS)
    stack.wait_until(lambda: len(stack.raw[CLOUD]) > 3)
    msgtype = "autoware_adapi_v1_msgs/LocalizationInitializationState"
    stack.subscribe_topic(STATE, msgtype, latched=True)
    stack.wait_until(lambda: stack.raw[STATE] and stack.raw[POSE])
    assert run.wait_for_exit(interrupt=True) == 0
    assert stack.get_last_message(STATE).state == 3
    assert all(len(stack.get_diagnostics(name)) >= 3 for name in DIAGNOSTICS)
    assert not [each for message in stack.get_messages("/tf_static") for each in message.transforms]
    assert np.diff(stack.get_stamps_ns(CLOUD)[:3]).tolist() == [STEP_NS] * 2

    lidars = read_rig(read_profile("autoware").rig).lidars
    rig = Rig(lidars=[lidar.model_copy(update={"deskew": True}) for lidar in lidars])
    sim = Simulator(street_scene, rig=rig, traffic="none")
    sim.step(0.2)
    parts = [transform_points(each.mount.pose, sim.lidar(each.name).xyz) for each in lidars]
    points = np.frombuffer(stack.get_messages(CLOUD)[2].data, LAYOUTS["XYZIRC"].dtype)
    xyz = np.stack([points[axis] for axis in "xyz"], axis=1)
    assert min(map(len, parts)) > 1000
    assert np.quantile(cKDTree(xyz).query(np.concatenate(parts)[::50])[0], 0.99) < 0.05


def test_a_run_stops_if_the_stack_publishes_another_mount(stack, street_scene):
    chain = [
        ("base_link", "kit", make_pose_from_rpy((0.9, 0, 2), (-0.001, 0.015, -0.0364))),
        ("kit", "velodyne_top", make_pose_from_rpy((0, 0, 0.06611 + 0.05), (0, 0, 1.575))),
        ("kit", "tamagawa/imu_link", make_pose_from_rpy((0, 0, 0), (np.pi, 0, np.pi))),
    ]
    publisher = stack.node.create_publisher("/tf_static", "tf2_msgs/TFMessage", latched=True)
    publisher.publish_message(make_tf_message(0, chain))
    arguments = "--profile", "autoware", "--sensor", "top", "--traffic", "none"
    run = stack.start_run(street_scene, *arguments)
    assert stack.spin_until_exit(run) != 0
    log = " ".join(run.log.split())
    assert "'velodyne_top' is at xyz [0.902, 0.0, 2.116]" in log and "imu_link" not in log
    assert "simulated at xyz [0.901, 0.0, 2.066] rpy_deg [0.86, 0.054, 88.156]" in log
