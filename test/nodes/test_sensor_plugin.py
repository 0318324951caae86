"""A sensor type that another distribution registers works wherever the built-in ones do."""

import os
import pickle
from pathlib import Path

import pytest
from ros_runs import read_bag
from rosbags.rosbag2 import Reader

from aads_ros import Simulator
from aads_ros.datasets.generate import generate
from aads_ros.datasets.recipe import Recipe
from aads_ros.errors import AadsError
from aads_ros.files import read_settings
from aads_ros.messages.profile import read_profile
from aads_ros.messages.serialization import deserialize_message
from aads_ros.sensors.registry import ENTRY_POINT_GROUP, load_sensor_types
from aads_ros.sensors.rig import Rig

PLUGIN_DIRECTORY = Path(__file__).parents[1] / "plugins"
TOPIC, MSGTYPE = "/aads/bumper/range", "sensor_msgs/Range"
RIG = "range_finders: [{name: bumper, mount: {xyz: [3, 0, 0]}, field_of_view_rad: 0.1}]"
SCENARIO = "agents: [{category: truck, start: {origin: ego, along_m: 60}, speed_mps: 0}]"


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Return a function that writes entry-point metadata as pip does, for child processes too."""

    def write_metadata(reference="range_finder:SENSOR_TYPE"):
        metadata = tmp_path / "site" / "range_finder-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: range-finder\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[{ENTRY_POINT_GROUP}]\nrange = {reference}\n")
        for directory in (metadata.parent, PLUGIN_DIRECTORY):
            monkeypatch.syspath_prepend(directory)
            monkeypatch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        load_sensor_types.cache_clear()

    yield write_metadata
    load_sensor_types.cache_clear()


@pytest.fixture
def rig_file(install_plugin, tmp_path):
    install_plugin()
    (tmp_path / "rig.yaml").write_text(RIG)
    return tmp_path / "rig.yaml"


def test_the_sensor_reaches_the_simulator_a_topic_and_a_bag(
    rig_file, stack, street_scene, tmp_path
):
    scenario = tmp_path / "scenario.yaml"
    scenario.write_text(SCENARIO)
    simulator = Simulator(street_scene, rig=rig_file, traffic="none", scenario=scenario)
    expected_m = {}
    for _ in range(3):
        expected_m[simulator.stamp_ns] = simulator.render("bumper").range_m
        simulator.step(0.2)
    first_m, second_m, third_m = expected_m.values()
    assert 60 > first_m > second_m > third_m > 50
    with pytest.raises(AadsError, match="'bumper' is not a lidar"):
        simulator.lidar("bumper")

    stack.subscribe_topic(TOPIC, MSGTYPE)
    inputs = "--rig", rig_file, "--traffic", "none", "--scenario", scenario
    options = "--lockstep", "--seconds", 0.5, "--wait-for", TOPIC, "--record", tmp_path / "bag"
    run = stack.start_run(street_scene, *inputs, *options)
    stack.spin_until_exit(run)
    assert run.summary["sensors"]["bumper"]["published"] == 3, run.log
    ranges_m = [message.range for message in stack.get_messages(TOPIC)]
    assert dict(zip(stack.get_stamps_ns(TOPIC), ranges_m, strict=True)) == pytest.approx(expected_m)

    recorded, _ = read_bag(tmp_path / "bag")
    assert recorded[TOPIC] == stack.raw[TOPIC]
    mounts = deserialize_message(recorded["/tf_static"][0], "tf2_msgs/TFMessage").transforms
    assert {each.child_frame_id: each.transform.translation.x for each in mounts}["bumper"] == 3
    with Reader(tmp_path / "bag") as reader:
        log_times_ns = [time_ns for c, time_ns, _ in reader.messages() if c.topic == TOPIC]
    assert log_times_ns == [stamp_ns + 10_000_000 for stamp_ns in expected_m]


def test_an_mcap_data_set_holds_the_sensor_and_other_formats_refuse_it(
    rig_file, street_scene, tmp_path
):
    rig = read_settings(Rig, rig_file)
    recipe = Recipe(format="mcap", count=2, rig=rig, traffic="none", validation=0)
    generate([street_scene.root], tmp_path / "data", recipe, workers=1)
    (bag,) = (tmp_path / "data").glob("train/*")
    messages = [deserialize_message(data, MSGTYPE) for data in read_bag(bag)[0][TOPIC]]
    assert [message.header.frame_id for message in messages] == ["bumper", "bumper"]
    with pytest.raises(AadsError, match="'kitti' cannot hold the sensor 'bumper'"):
        generate([street_scene.root], tmp_path / "kitti", Recipe(format="kitti", count=1, rig=rig))


def test_the_rig_validates_and_preserves_the_sensor(rig_file):
    rig = read_settings(Rig, rig_file)
    assert rig["bumper"].field_of_view_rad == 0.1
    assert Rig.model_validate_json(rig.model_dump_json()) == rig
    assert pickle.loads(pickle.dumps(rig)) == Rig.from_sensors(rig.sensors) == rig != Rig()
    rig_file.write_text(RIG.replace("field_of_view_rad: 0.1", "rate_hz: -1"))
    with pytest.raises(AadsError, match=r"range_finders\.0\.rate_hz: .*greater than 0"):
        read_settings(Rig, rig_file)
    rig_file.write_text("sonars: []")
    with pytest.raises(AadsError, match="unknown key 'sonars'"):
        read_settings(Rig, rig_file)


@pytest.mark.parametrize(
    ("overrides", "topics", "frame_id"),
    [
        ("", ["aads/bumper/range"], "bumper"),
        ("without: [range]", [], "bumper"),
        ("topics: [{carries: range, topic: '/sonar{index}'}]", ["sonar0"], "bumper"),
        ("range_finder_names: [a]\nrange_finder_frame: '{name}_link'", ["aads/a/range"], "a_link"),
    ],
)
def test_a_profile_names_the_sensor(rig_file, tmp_path, overrides, topics, frame_id):
    (tmp_path / "profile.yaml").write_text(f"extends: autoware\n{overrides}")
    profile, rig = read_profile(tmp_path / "profile.yaml"), read_settings(Rig, rig_file)
    assert [channel.name for channel in profile.list_channels(rig) if channel.sensor] == topics
    assert profile.get_sensor_frame_id(rig, rig["bumper"]) == frame_id


@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        ("range_finder:MISSING", "cannot load 'range_finder:MISSING'"),
        ("range_finder:ENCODERS", "is a dict, not a SensorType"),
        ("aads_ros.sensor_types.lidar:SENSOR_TYPE", "two sensor types have the name 'lidar'"),
    ],
)
def test_an_invalid_registration_is_refused_with_its_cause(install_plugin, reference, cause):
    install_plugin(reference)
    with pytest.raises(AadsError, match=cause):
        load_sensor_types()
