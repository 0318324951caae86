"""Validation of scenario files and positions."""

import pytest

from aads_ros.errors import AadsError, FileError
from aads_ros.traffic.scenario import Scenario, read_scenario
from aads_ros.traffic.source import open_traffic


@pytest.mark.parametrize(
    ("values", "key"),
    [
        ({"ego": {"start": {"along_m": -1e6}}}, "ego.start"),
        ({"ego": {"goal": {"xy": (4e5, 5e6)}}}, "ego.goal"),
        ({"agents": [{"start": {"along_m": 5000}}]}, "agents.0.start"),
    ],
)
def test_a_position_far_from_the_recorded_path_is_refused(traffic_scene, values, key):
    with pytest.raises(AadsError, match=rf"{key} is \d+ m from the recorded path"):
        open_traffic(traffic_scene, "none", Scenario(**values))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("densty: {}", "did you mean 'density'"),
        ("agents: [{category: horse, start: {}}]", "agents.0.category: unknown class 'horse'"),
        ("recorded: {3: {delay: 2}}", "recorded.3: unknown key 'delay'"),
        ("mix: {pedestrian: 1}", "under density"),
        ("density: {vehicles: -1}", "density.vehicles"),
        ("ego: {start: {along_m: 1e9}}", "ego.start.along_m"),
        ("ego: {start: {left_m: -1e9}}", "ego.start.left_m"),
        ("ego: {start: {xy: [1e30, 0]}}", "ego.start.xy"),
        ("ego: {timeout_s: 1e300}", "ego.timeout_s"),
        ("agents: [{start: {}, actions: [{left_m: 1e9}]}]", "actions.0.left_m"),
        ("recorded: {3: {along_m: 1e9}}", "recorded.3.*along_m"),
        ("signals: {green_s: 1e308}", "signals.green_s"),
        ("criteria: {stay_on_rod: false}", "did you mean 'stay_on_road'"),
    ],
)
def test_a_bad_scenario_is_refused_by_key(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(FileError, match=cause):
        read_scenario(tmp_path / "bad.yaml")
