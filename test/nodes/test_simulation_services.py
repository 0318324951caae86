"""The standard simulator services over real ROS. Codes are literal, as upstream defines them."""

import math
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

pytest.importorskip("rclpy")

import rclpy
from ros_runs import STEP_NS, TIMEOUT_S

from aads_ros.errors import AadsError
from aads_ros.messages.primitives import get_stamp_ns
from aads_ros.nodes.client import call_service

EXAMPLES = Path(__file__).parents[2] / "examples"
UNSUPPORTED, OK, NOT_FOUND, FAILED = 0, 1, 2, 4
STOPPED, PLAYING, PAUSED, QUITTING = ({"state": state} for state in range(4))
POINTS = "/aads/top/points"


@pytest.fixture
def call(stack):
    node = rclpy.create_node("caller")
    yield partial(call_service, node, timeout_s=TIMEOUT_S)
    node.destroy_node()


def make_state(x, y=0.0, frame_id="", **fields):
    return {"header": {"frame_id": frame_id}, "pose": {"position": {"x": x, "y": y}}, **fields}


def check_time_services(stack, call):
    features = set(call("get_simulator_features").features.features)
    assert {0, 1, 10, 11, 20, 24, 25, 26, 31, 32} <= features and not {21, 33, 40} & features
    assert call("get_simulation_state").state.state == 2
    assert call("set_simulation_state", state=PAUSED).result.result == 101
    assert call("set_simulation_state", state={"state": 5}).result.result == 103
    assert call("step_simulation", steps=1).result.result == OK
    start_ns = get_stamp_ns(call("get_entity_state", entity="ego").state.header.stamp)
    assert call("step_simulation", steps=3).result.result == OK
    end_ns = get_stamp_ns(call("get_entity_state", entity="ego").state.header.stamp)
    assert end_ns == start_ns + 3 * STEP_NS
    stack.wait_until(lambda: end_ns - STEP_NS in stack.get_stamps_ns(POINTS))
    assert call("reset_simulation", scope=1).result.result == UNSUPPORTED
    assert call("set_simulation_state", state=PLAYING).result.result == OK
    assert call("step_simulation", steps=1).result.result == FAILED
    assert call("set_simulation_state", state=STOPPED).result.result == OK
    assert call("get_simulation_state").state.state == 0


def check_spawning(call):
    spawn = partial(call, "spawn_entity", initial_pose=make_state(12.0, frame_id="ego"))
    assert "aads://truck" in [each.uri for each in call("get_spawnables").spawnables]
    assert spawn(name="box", uri="aads://truck").entity_name == "box"
    for code, fields in [
        (101, {"name": "box", "uri": "aads://car"}),
        (101, {"name": "car_7", "uri": "aads://car"}),
        (102, {"uri": "aads://car"}),
        (103, {"name": "a", "uri": "file:///robot.sdf"}),
        (104, {"name": "a"}),
        (105, {"name": "a", "uri": "aads://car", "entity_namespace": "1 2"}),
        (106, {"name": "a", "resource_string": "{category: boat}"}),
        (109, {"name": "a", "uri": "aads://car", "initial_pose": make_state(math.nan)}),
        (109, {"name": "a", "uri": "aads://car", "initial_pose": make_state(5000.0)}),
    ]:
        assert spawn(**fields).result.result == code, fields
    walker = {"resource_string": "{name: box, category: pedestrian, speed_mps: 1}"}
    request = {"entity_resource": walker, "initial_pose": make_state(20.0)}
    batch = call("spawn_entities", spawn_requests=[request, {**request, "allow_renaming": True}])
    assert [batch.result.result, *(each.result.result for each in batch.results)] == [150, 101, OK]
    return batch.results[1].entity_name


def check_entity_services(call, walker):
    def list_names(**filters):
        return call("get_entities", filters=filters).entities

    assert list_names(tags={"tags": ["spawned"]}) == ["box", walker]
    assert list_names(tags={"tags": ["spawned", "truck"], "filter_mode": 1}) == ["box"]
    assert list_names(categories=[{"category": 2}]) == [walker]
    assert list_names(filter="^[[:lower:]]+$") == ["ego", "box"]
    for radius_m, expected in ((0.4, []), (0.6, ["box"])):  # the truck's rear is at 8.5 m
        assert (
            list_names(bounds={"type": 3, "points": [{"x": 8, "z": 1}, {"x": radius_m}]})
            == expected
        )
    assert call("get_entities", filters={"bounds": {"type": 2}}).result.result == UNSUPPORTED
    assert call("get_entities", filters={"filter": "("}).result.result == FAILED
    assert call("get_entity_info", entity="ego").info.category.category == 1
    upper, lower = call("get_entity_bounds", entity="ego").bounds.points
    assert (upper.x, lower.x, upper.z) == pytest.approx((3.65, -1.05, 1.5))
    moving = make_state(10.0, 0.5, twist={"linear": {"x": 2.0}})
    assert call("set_entity_state", entity="box", state=moving).result.result == OK
    call("step_simulation", steps=5)
    (state,) = call("get_entities_states", filters={"filter": "^box$"}).states
    observed = state.pose.position.x, state.pose.position.y, state.twist.linear.x
    assert observed == pytest.approx((11.0, 0.5, 2.0), abs=0.02)
    assert call("delete_entity", entity=walker).result.result == OK
    assert call("get_entity_state", entity=walker).result.result == NOT_FOUND
    assert call("delete_entity", entity="ego").result.result == FAILED
    call("reset_simulation", scope=2)
    assert call("get_entity_state", entity="box").state.pose.position.x == pytest.approx(
        12, abs=0.02
    )
    call("reset_simulation", scope=4)
    assert list_names(tags={"tags": ["spawned"]}) == []


def test_a_client_controls_time_and_entities(stack, call, street_scene, tmp_path):
    (tmp_path / "wait.yaml").write_text("ego: {timeout_s: 1000}")
    stack.subscribe_topic(POINTS, "sensor_msgs/PointCloud2")
    arguments = "--sensor", "top", "--traffic", "none", "--ego", "vehicle", "--lockstep", "--paused"
    arguments += "--scenario", tmp_path / "wait.yaml", "--timeout", TIMEOUT_S
    run = stack.start_run(street_scene, *arguments)
    stack.wait_until(lambda: stack.now_ns > 0)
    check_time_services(stack, call)
    check_entity_services(call, check_spawning(call))
    with pytest.raises(AadsError, match="has no field 'entities'"):
        call("delete_entity", entities="ego")
    assert call("set_entity_state", entity="ego", state=make_state(15.0)).result.result == OK
    assert call("set_simulation_state", state=QUITTING).result.result == OK
    assert stack.spin_until_exit(run) == 1
    assert "teleported 15.0 m" in run.log and "incomplete: the run ended by interrupt" in run.log


def test_the_examples_read_and_step_a_run(stack, street_scene):
    command = [sys.executable, EXAMPLES / "read_sensors.py", "--ros-args"]
    command += ["-r", "image:=/aads/front/image_raw", "-r", f"points:={POINTS}"]
    stack.subscribe_topic("/aads/tracks", "derived_object_msgs/ObjectArray")
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as reader:
        try:
            arguments = "--traffic", "none", "--lockstep", "--paused", "--wait-for", "read_sensors"
            run = stack.start_run(street_scene, *arguments)
            stack.wait_until(lambda: stack.now_ns > 0)
            script = [sys.executable, EXAMPLES / "step_simulation.py"]
            steps = subprocess.check_output(script, text=True, timeout=TIMEOUT_S)
            assert stack.spin_until_exit(run) == 0
        finally:
            reader.terminate()
        printed = reader.communicate()[0]
    distances_m = [float(line.split()[3]) for line in steps.splitlines()]
    assert 20 > distances_m[0] > distances_m[1] > distances_m[2] > 10
    assert "rgb8" in printed and "cloud of" in printed and "100000]" in printed


def test_every_example_is_run_by_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parents[1].rglob("test_*.py"))
    assert [path.name for path in EXAMPLES.glob("*.py") if path.name not in tests] == []
