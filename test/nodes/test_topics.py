"""The nodes with the recorded ego: published topics, bags, services and parameters."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from ros_runs import STEP_NS, get_position, read_bag

from aads_ros import Simulator
from aads_ros.messages import primitives
from aads_ros.messages.serialization import deserialize_message, get_type_store
from aads_ros.nodes.options import RunOptions
from aads_ros.nodes.startup.run_plan import RunPlan
from aads_ros.nodes.startup.rviz_config import list_remappings, make_rviz_config
from aads_ros.sensor_types.lidar.encoders import LAYOUTS

ROOT = Path(__file__).parents[2]
IMAGE, POINTS, TRACKS = "/aads/front/image_raw", "/aads/top/points", "/aads/tracks"
TRACKS_TYPE = "derived_object_msgs/ObjectArray"
DISPLAYS = {
    "Image": "sensor_msgs/Image",
    "PointCloud2": "sensor_msgs/PointCloud2",
    "MarkerArray": "visualization_msgs/MarkerArray",
}


def test_two_simulators_share_a_host_and_record_the_same_bytes(stack, street_scene, tmp_path):
    origin_ns, end_ns = street_scene.path.stamps_ns[[0, -1]].tolist()
    steps_per_epoch = (end_ns - origin_ns) // STEP_NS
    step_count = steps_per_epoch + 4
    stack.subscribe_topic(IMAGE, "sensor_msgs/Image")
    stack.subscribe_topic(POINTS, "sensor_msgs/PointCloud2", reliable=False)
    stack.subscribe_topic(TRACKS, TRACKS_TYPE)
    stack.subscribe_topic("/aads/ego/odometry", "nav_msgs/Odometry", depth=2000)
    shared_options = "--lockstep", "--loop", "--seed", 3, "--seconds", step_count / 10, "--record"
    first = stack.start_run(street_scene, *shared_options, tmp_path / "a", "--wait-for", "stack")
    remappings = "--namespace", "other", "--remap", "aads/tracks:=truth"
    second = stack.start_run(street_scene, *shared_options, tmp_path / "b", *remappings)
    assert stack.spin_until_exit(first) == 0 and stack.spin_until_exit(second) == 0

    expected_stamps = [origin_ns + step * STEP_NS for step in range(step_count + 1)]
    assert stack.get_stamps_ns(IMAGE) == stack.get_stamps_ns(TRACKS) == expected_stamps
    assert stack.get_stamps_ns(POINTS) == expected_stamps[:-1]
    assert stack.get_stamps_ns("/clock") == sorted(stack.get_stamps_ns("/clock"))
    odometry = dict(
        zip(
            stack.get_stamps_ns("/aads/ego/odometry"),
            stack.get_messages("/aads/ego/odometry"),
            strict=True,
        )
    )
    assert get_position(odometry[expected_stamps[steps_per_epoch]]) == pytest.approx(
        street_scene.path.poses[0, :3, 3]
    )
    assert first.summary["epochs"] == 2 and first.summary["sensors"]["front"]["dropped"] == 0

    (first_bag, connections), (second_bag, _) = read_bag(tmp_path / "a"), read_bag(tmp_path / "b")
    for topic in (IMAGE, POINTS, "/aads/state", "/aads/ego/imu", "/aads/front/camera_info"):
        assert first_bag[topic] and first_bag[topic] == second_bag[f"/other{topic}"], topic
    assert first_bag[TRACKS] == second_bag["/other/truth"] and len(first_bag[IMAGE]) == len(
        expected_stamps
    )
    static = connections["/tf_static"]
    assert static.ext.offered_qos_profiles[0].durability.name == "TRANSIENT_LOCAL"
    assert static.digest == get_type_store().hash_rihs01("tf2_msgs/msg/TFMessage")
    mounts = deserialize_message(first_bag["/tf_static"][0], static.msgtype).transforms
    assert {"front", "top"} <= {transform.child_frame_id for transform in mounts}

    sim = Simulator(street_scene, seed=3)
    sim.step(0.3)
    image, objects = stack.get_messages(IMAGE)[3], stack.get_messages(TRACKS)[3].objects
    assert np.abs(image.data.astype(int) - sim.camera("front", False).rgb.ravel()).mean() < 0.5
    assert [each.id for each in objects] == sim.agents["id"].tolist()
    points = np.frombuffer(stack.get_messages(POINTS)[3].data, LAYOUTS["aads"][0])
    assert len(points) == pytest.approx(len(sim.lidar("top").xyz), rel=0.005)


def get_frame_ids(message):
    return {marker.header.frame_id for marker in getattr(message, "markers", [message])}


def test_the_rviz_config_matches_the_running_nodes(stack, street_scene):
    plan = RunPlan(RunOptions(scene=street_scene.root))
    config = yaml.safe_load(make_rviz_config(ROOT / "rviz/aads.rviz", plan))[
        "Visualization Manager"
    ]
    remappings = dict(list_remappings(plan))
    run = stack.start_run(street_scene, "--loop")
    stack.wait_until(lambda: stack.get_diagnostics("aads: top"))
    assert stack.get_diagnostics("aads: top")[0][0] == "idle"
    topics = []
    for display in config["Displays"]:
        if qos := display.get("Topic"):
            topics.append(f"/{remappings.get(qos['Value'], qos['Value'])}")
            reliable = qos["Reliability Policy"] == "Reliable"
            latched = qos["Durability Policy"] == "Transient Local"
            msgtype = DISPLAYS[display["Class"].split("/")[1]]
            stack.subscribe_topic(
                topics[-1], msgtype, reliable=reliable, latched=latched, depth=qos["Depth"]
            )
    stack.subscribe_topic("/tf", "tf2_msgs/TFMessage")
    stack.subscribe_topic("/tf_static", "tf2_msgs/TFMessage", latched=True)
    stack.subscribe_topic(boxes := "/aads/front/boxes_2d", "vision_msgs/Detection2DArray")
    stack.wait_until(lambda: stack.raw[boxes] and stack.get_last_message(boxes).detections)
    stack.wait_until(lambda: all(stack.raw[topic] for topic in (*topics, "/tf", "/tf_static")))
    transforms = [
        *stack.get_last_message("/tf").transforms,
        *stack.get_last_message("/tf_static").transforms,
    ]
    parents = {transform.child_frame_id: transform.header.frame_id for transform in transforms}
    displayed_frames = {
        frame for topic in topics for frame in get_frame_ids(stack.get_last_message(topic))
    }
    for frame in (*displayed_frames, config["Views"]["Current"]["Target Frame"]):
        while frame in parents:
            frame = parents[frame]
        assert frame == config["Global Options"]["Fixed Frame"]
    assert {"ego", "ids", "velocities"} <= {
        m.ns for m in stack.get_last_message("/aads/markers").markers
    }
    stack.wait_until(lambda: "coverage" in stack.get_diagnostics("aads: front")[-1][1])
    assert {"rate_hz", "latency_ms", "dropped"} <= stack.get_diagnostics("aads: front")[-1][
        1
    ].keys()
    assert run.wait_for_exit(interrupt=True) == 0


def test_the_rviz_config_shows_every_sensor_and_follows_the_base_frame(street_scene):
    rig = ROOT / "config/descriptions/autoware_sample_rig.yaml"
    plan = RunPlan(RunOptions(scene=street_scene.root, rig=rig, profile="carla"))
    config = yaml.safe_load(make_rviz_config(ROOT / "rviz/aads.rviz", plan))[
        "Visualization Manager"
    ]
    topics = {
        each["Name"]: each["Topic"]["Value"] for each in config["Displays"] if "Topic" in each
    }
    assert len(plan.rig.sensors) == 9 and {s.name for s in plan.rig.sensors} <= topics.keys()
    assert topics["camera5"] == "carla/ego_vehicle/camera5/image"
    assert config["Views"]["Current"]["Target Frame"] == "ego_vehicle"


def test_services_and_parameters_hold_pause_step_reset_add_and_remove(stack, street_scene):
    from rcl_interfaces.srv import DescribeParameters
    from std_srvs.srv import SetBool, Trigger

    odometry = "/aads/ego/odometry"
    stack.subscribe_topic(odometry, "nav_msgs/Odometry")
    stack.subscribe_topic(TRACKS, TRACKS_TYPE)
    stack.subscribe_topic(POINTS, "sensor_msgs/PointCloud2")
    arguments = "--hold", "--loop", "--sensor", "top", "--traffic", "none", "--wait-for", POINTS
    run = stack.start_run(street_scene, *arguments)
    stack.wait_until(lambda: len(stack.raw[POINTS]) > 2)
    start = get_position(stack.get_last_message(odometry))
    assert start == pytest.approx(street_scene.path.poses[0, :3, 3])
    assert not stack.call_service("/aads/step", Trigger).success
    assert stack.call_service("/aads/pause", SetBool, data=True).success
    stack.wait_until(lambda: stack.get_diagnostics("aads: world")[-1][0] == "paused")

    def step_and_list_ids():
        expected_ns = stack.now_ns + STEP_NS
        assert stack.call_service("/aads/step", Trigger).success
        stack.wait_until(lambda: stack.get_stamps_ns("/clock")[-2:] == [expected_ns] * 2)
        stack.wait_until(lambda: stack.get_stamps_ns(odometry)[-1] == expected_ns)
        return {each.id for each in stack.get_last_message(TRACKS).objects}

    assert stack.call_service("/aads/start", Trigger).success
    assert stack.set_parameters(agent="{category: bus, start: {origin: ego, along_m: 30}}")
    bus = int(stack.call_service("/aads/add_agent", Trigger).message)
    assert (
        bus in step_and_list_ids()
        and get_position(stack.get_last_message(odometry))[0] > start[0] + 0.5
    )
    assert (
        stack.set_parameters(agent_id=bus)
        and stack.call_service("/aads/remove_agent", Trigger).success
    )
    assert bus not in step_and_list_ids()
    assert "no agent" in stack.call_service("/aads/remove_agent", Trigger).message
    assert stack.set_parameters(agent="{category: dragon}")
    assert "dragon" in stack.call_service("/aads/add_agent", Trigger).message

    assert (
        stack.set_parameters(seed=9)
        and not stack.set_parameters(speed=-1.0)
        and not stack.set_parameters(lockstep=True)
    )
    service = "/aads_traffic/describe_parameters"
    (speed,) = stack.call_service(service, DescribeParameters, names=["speed"]).descriptors
    assert speed.description and speed.floating_point_range[0].to_value == 100
    before_ns = stack.now_ns
    assert stack.call_service("/aads/reset", Trigger).success
    stack.wait_until(lambda: get_position(stack.get_last_message(odometry)) == start)
    assert primitives.get_stamp_ns(stack.get_last_message(odometry).header.stamp) > before_ns
    assert run.wait_for_exit(interrupt=True) == 0 and run.summary["seed"] == 9
