"""Scripted agents, and the failures that they report."""

import pytest
from traffic_helpers import make_ego, run_traffic

from aads_ros.traffic.scenario import Scenario
from aads_ros.traffic.source import FIRST_SCRIPTED_ID, open_traffic


@pytest.fixture
def parked_car(traffic_scene):
    """The id, x and y of the first car parked on the right beyond x = 35 m."""
    parked = traffic_scene.tracks.rows[traffic_scene.tracks.rows["background"]]
    parked = parked[(parked["position"][:, 0] > 35) & (parked["position"][:, 1] < 0)]
    car = parked[parked["position"][:, 0].argmin()]
    return int(car["id"]), *car["position"][:2].tolist()


def run_script(traffic_scene, duration_s, speed_fraction=0.0, slide_m=0.0, ego=None, **script):
    """Run one scripted agent named "hazard"; return the traffic and the agent's last state."""
    scenario = Scenario(agents=[{"name": "hazard", **script}], slide_m=slide_m, ego=ego)
    traffic = open_traffic(traffic_scene, "none", scenario)
    rows = run_traffic(traffic, duration_s, speed_fraction)
    return traffic, rows[rows["id"] == FIRST_SCRIPTED_ID][-1]


def test_an_agent_that_starts_in_a_parked_car_is_a_failure(traffic_scene, parked_car, caplog):
    car_id, x, y = parked_car
    traffic, _ = run_script(traffic_scene, 0.3, category="van", start={"xy": (x, y)})
    (failure,) = traffic.script_failures
    assert f"'hazard' starts in parked agent {car_id}" in failure
    assert caplog.messages == [failure]


def test_an_agent_that_walks_out_of_a_parked_car_is_no_failure(traffic_scene, parked_car, caplog):
    _, x, y = parked_car
    start = {"xy": (x, y), "yaw_deg": 90}
    traffic, _ = run_script(traffic_scene, 2, category="pedestrian", start=start, speed_mps=2)
    assert "starts in parked agent" in caplog.text
    assert not traffic.script_failures


def test_slide_m_moves_an_agent_out_of_a_parked_car(traffic_scene, parked_car):
    _, x, y = parked_car
    traffic, van = run_script(traffic_scene, 0.3, slide_m=-12, category="van", start={"xy": (x, y)})
    assert x - 12 <= van["position"][0] < x - 4
    assert not traffic.script_failures


@pytest.mark.parametrize(
    "motion", [{"speed_mps": 2}, {"actions": [{"when": {"time_s": 1}, "left_m": 0, "over_s": 2}]}]
)
def test_a_pedestrian_stopped_before_the_lane_is_a_failure(traffic_scene, parked_car, motion):
    car_id, x, y = parked_car
    start = {"xy": (x, y - 2), "yaw_deg": 90}
    traffic, pedestrian = run_script(traffic_scene, 4, category="pedestrian", start=start, **motion)
    assert pedestrian["position"][1] < y - 0.9
    assert not traffic.unfired_triggers
    (failure,) = traffic.script_failures
    assert f"'hazard' stops short of parked agent {car_id}" in failure
    traffic.reset(make_ego(traffic_scene, 0))
    assert not traffic.script_failures


@pytest.mark.parametrize("returns", [False, True])
def test_a_pedestrian_stopped_after_crossing_fails_only_if_it_must_return(
    traffic_scene, parked_car, caplog, returns
):
    car_id, x, y = parked_car
    actions = [{"left_m": y - 2}, {"when": {"after_s": 30}, "left_m": 0}][: 1 + returns]
    traffic, pedestrian = run_script(
        traffic_scene, 3, category="pedestrian", start={"xy": (x, 1)}, actions=actions
    )
    assert not pedestrian["velocity"].any()
    assert pedestrian["position"][1] > y + 0.9
    assert f"'hazard' stops short of parked agent {car_id}" in caplog.text
    assert len(traffic.script_failures) == returns


@pytest.mark.parametrize(("goal_m", "failure_count"), [(15, 0), (120, 1)])
def test_an_obstruction_beyond_the_goal_is_no_failure(
    traffic_scene, parked_car, goal_m, failure_count
):
    _, x, y = parked_car
    start, ego = {"xy": (x - 3.2, y)}, {"goal": {"along_m": goal_m}}
    traffic, pedestrian = run_script(
        traffic_scene, 2, ego=ego, category="pedestrian", start=start, speed_mps=2
    )
    assert not pedestrian["velocity"].any()
    assert len(traffic.script_failures) == failure_count


def test_misplaced_departed_and_removed_agents_are_failures(traffic_scene):
    traffic, _ = run_script(traffic_scene, 0.3, start={"origin": "end", "along_m": 300})
    assert "outside the scene: it stayed 300 m" in traffic.script_failures[0]
    actions = [{"when": {"time_s": 0.1}, "leave": True}, {"left_m": 1}]
    traffic, _ = run_script(traffic_scene, 0.3, start={"along_m": 30}, actions=actions)
    assert traffic.script_failures == ["scripted agent 'hazard' left before its action 2"]
    traffic, _ = run_script(traffic_scene, 0.3, start={"along_m": 30})
    traffic.remove_agent(FIRST_SCRIPTED_ID)
    assert traffic.script_failures == ["scripted agent 'hazard' was removed during the run"]
