"""Entities that are set from outside, and the verdict's guarantees."""

import pytest

from aads_ros import Simulator
from aads_ros.ego.bicycle import Command
from aads_ros.ego.state import make_planar_pose
from aads_ros.errors import AadsError
from aads_ros.traffic.scenario import Scenario
from aads_ros.world.entities import EntityRegistry

HAZARD = {"name": "hazard", "start": {"along_m": 18}}


def open_registry(scene, traffic="none", ego="vehicle", **options):
    scenario = Scenario.model_validate({"ego": {"timeout_s": 0.5}, "agents": [HAZARD]})
    sim = Simulator(scene, traffic=traffic, ego=ego, scenario=scenario, **options)
    return sim, EntityRegistry(sim.world)


def move_entity(sim, registry, name, x, speed_mps=0.0):
    entity = registry.list_entities()[name]
    registry.move_entity(entity, sim.stamp_ns, make_planar_pose(x, 0, 0), speed_mps)


def finish_run(sim):
    sim.step(0.5, command=Command(0.0))
    return "; ".join(sim.summary()["failures"])


@pytest.mark.parametrize(
    ("name", "x", "speed_mps", "failure"),
    [
        ("ego", 1.0, 0.0, ""),
        ("ego", 9.0, 0.0, "teleported 9.0 m"),
        ("ego", 0.0, 3.0, "teleported with a speed of 3.0 m/s"),
        ("car_100000", 22.0, 0.0, "scripted agent 'hazard' was moved"),
    ],
)
def test_a_move_that_changes_the_scenario_fails_it(street_scene, name, x, speed_mps, failure):
    sim, registry = open_registry(street_scene)
    move_entity(sim, registry, name, x, speed_mps)
    failures = finish_run(sim)
    assert failure in failures and bool(failures) == bool(failure)


def test_a_held_scenario_also_fails_if_the_ego_is_given_a_speed(street_scene):
    sim, registry = open_registry(street_scene)
    sim.world.is_held = True
    move_entity(sim, registry, "ego", 0.0, 3.0)
    assert "teleported with a speed" in finish_run(sim)


def test_a_moved_free_agent_keeps_its_name_and_can_be_hit(street_scene):
    sim, registry = open_registry(street_scene, "simulated")
    name = next(name for name, each in registry.list_entities().items() if each.origin == "free")
    move_entity(sim, registry, name, 2.0)
    assert registry.list_entities()[name].pose[0, 3] == pytest.approx(2.0, abs=0.01)
    assert f"collision with {name.replace('_', ' ')}" in finish_run(sim)
    assert sim.agents["id"].tolist().count(int(name.split("_")[1])) == 1


def test_what_cannot_move_is_refused_and_left_as_it_was(street_scene):
    sim, registry = open_registry(street_scene, "recorded", "recorded")
    parked = next(
        name for name, each in registry.list_entities().items() if each.origin == "parked"
    )
    for name, speed_mps, cause in [
        (parked, 0.0, "is parked"),
        ("ego", 0.0, "needs --ego vehicle"),
        ("car_100000", -1.0, "must be 0 to 70"),
        ("car_100000", float("nan"), "is nan m/s"),
    ]:
        with pytest.raises(AadsError, match=cause):
            move_entity(sim, registry, name, 5.0, speed_mps)
    assert not sim.world.traffic.script_failures
