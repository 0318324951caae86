import numpy as np
import pytest

from aads_ros import Simulator
from aads_ros.errors import AadsError
from aads_ros.geometry import transform_points
from aads_ros.scene.ground import Ground
from aads_ros.simulator import Command
from aads_ros.traffic.scenario import Scenario


def make_scenario(**values):
    return Scenario.model_validate(values)


def make_car(along_m, **fields):
    return {"start": {"along_m": along_m}, "size": (4.0, 1.8, 1.5), **fields}


def run_to_end(sim, command, seconds=10):
    events = []
    while not sim.finished and sim.stamp_ns - sim.world.origin_ns < seconds * 1e9:
        events += sim.step(0.1, command=command)
    return [event.kind for event in events]


def test_both_sensors_show_the_same_agent_at_the_same_stamp(street_scene):
    sim = Simulator(
        street_scene.root, traffic="none", scenario=make_scenario(agents=[make_car(12.0)])
    )
    sim.step(0.1)
    image, sweep = sim.camera("front"), sim.lidar("top")
    (agent,) = sim.agents[~sim.agents["background"]]
    assert image.stamp_ns == sweep.stamp_ns == sim.stamp_ns == agent["stamp_ns"]
    assert agent["id"] in image.boxes["agent"]["id"]
    on_car = transform_points(sweep.map_from_sensor, sweep.xyz[sweep.instance == agent["id"]])
    assert len(on_car) > 10 and np.abs(on_car - agent["position"]).max() < 3.0
    rear_m = (agent["position"] - image.map_from_sensor[:3, 3])[0] - 2.0
    assert image.depth[image.instance == agent["id"]].min() == pytest.approx(rear_m, abs=0.3)


def test_runs_are_deterministic_per_seed(street_scene):
    sim = Simulator(street_scene, seed=3)

    def run_with_seed(seed):
        sim.reset(seed)
        sim.step(0.3)
        return sim.agents["position"], sim.camera("front").rgb, sim.lidar("top").xyz

    first, other, repeated = run_with_seed(3), run_with_seed(4), run_with_seed(3)
    assert all(map(np.array_equal, first, repeated))
    assert not np.array_equal(first[2], other[2])


def test_the_path_ends_and_a_loop_starts_it_again_without_going_back_in_time(street_scene):
    sim = Simulator(street_scene, traffic="none")
    run_to_end(sim, None, 60)
    assert sim.finished
    with pytest.raises(AadsError, match="path has ended"):
        sim.step(0.1)
    looping = Simulator(street_scene, traffic="none", loop=True)
    looping.step((sim.stamp_ns - sim.world.origin_ns) / 1e9 + 0.1)
    assert looping.world.epoch == 1 and looping.stamp_ns > sim.stamp_ns
    assert np.allclose(looping.path.interpolate_pose(looping.stamp_ns), street_scene.path.poses[0])


def test_a_planar_pose_is_set_on_the_ground_and_a_jump_does_not_smear_the_sweep(street_scene):
    sim = Simulator(street_scene, traffic="none")
    sim.step(0.1, ego_pose=(5.0, 3.5, 0.2))
    assert sim.ego.pose[2, 3] == pytest.approx(Ground(street_scene).height_at((5.0, 3.5)), abs=0.02)
    assert np.allclose(sim.path.interpolate_pose(sim.stamp_ns + 10**8), sim.ego.pose)
    sim.step(0.1)
    assert np.allclose(sim.ego.pose, street_scene.path.interpolate_pose(sim.stamp_ns))


@pytest.mark.parametrize(
    ("call_api", "cause"),
    [
        (lambda sim: sim.step(0.0), "dt_s"),
        (lambda sim: sim.step(float("nan")), "dt_s"),
        (lambda sim: sim.step(0.1, ego_pose=(0, np.nan, 0)), "finite"),
        (lambda sim: sim.step(0.1, ego_pose=np.zeros((4, 4))), "rotation"),
        (lambda sim: sim.step(0.1, command=Command(1.0)), "ego='vehicle'"),
        (lambda sim: sim.camera("top"), "not a camera"),
        (lambda sim: sim.lidar("roof"), "no sensor 'roof'"),
        (lambda sim: sim.reset(-1), "seed"),
        (lambda sim: Simulator(sim.scene, ego="driver"), "recorded, external, vehicle"),
    ],
)
def test_misuse_is_rejected_and_changes_nothing(street_scene, call_api, cause):
    sim = Simulator(street_scene, traffic="none")
    with pytest.raises(AadsError, match=cause):
        call_api(sim)
    assert sim.stamp_ns == street_scene.path.stamps_ns[0]


def make_vehicle_simulator(scene, **values):
    return Simulator(scene, traffic="none", ego="vehicle", scenario=make_scenario(**values))


def test_a_collision_ends_the_scenario_and_fails_it(street_scene):
    sim = make_vehicle_simulator(street_scene, agents=[make_car(9.0)])
    assert run_to_end(sim, Command(5.0)) == ["collision"]
    summary = sim.summary()
    assert not summary["passed"] and "collision with car" in summary["failures"][0]
    assert summary["min_gap_m"] == summary["min_time_to_collision_s"] == 0


def test_driving_into_a_structure_is_a_collision(street_scene):
    sim = Simulator(street_scene, traffic="none", ego="external")
    poses = [(12.0, -y, -np.pi / 2) for y in np.arange(0, 14, 0.5)]
    hits = [e for pose in poses for e in sim.step(0.1, ego_pose=pose) if e.kind == "collision"]
    assert any(hit.category == "structure" and hit.xy[1] < -1.5 for hit in hits)
    assert "collision with structure at" in str(next(h for h in hits if h.agent is None))
    assert not sim.summary()["passed"]


def test_reaching_the_goal_passes_with_the_gap_and_time_that_were_left(street_scene):
    task = {"goal": {"along_m": 5.5}, "goal_radius_m": 0.6, "speed_mps": 5.0}
    sim = make_vehicle_simulator(street_scene, ego=task, agents=[make_car(11.65)])
    assert run_to_end(sim, Command(5.0)) == ["goal"]
    summary = sim.summary()
    assert summary["passed"] and summary["min_gap_m"] <= 1.02
    assert summary["min_time_to_collision_s"] == pytest.approx(0.2, abs=0.01)


def test_standing_still_misses_the_goal_and_the_trigger(street_scene):
    waiting_car = make_car(
        30.0, actions=[{"name": "go", "when": {"ego_faster_mps": 1}, "speed_mps": 3}]
    )
    sim = make_vehicle_simulator(
        street_scene, ego={"goal": {"along_m": 8}, "timeout_s": 1.0}, agents=[waiting_car]
    )
    run_to_end(sim, Command(0.0))
    assert sim.world.end_reason == "timeout"
    goal, trigger = sim.summary()["failures"]
    assert goal == "the goal was not reached" and trigger.endswith(": go' never fired")


def test_leaving_the_road_and_the_corridor_are_reported_once_each(street_scene):
    sim = Simulator(street_scene, traffic="none", ego="external")
    events = [e for y in (0, -4.7, -4.8, -9, -9.1) for e in sim.step(0.1, ego_pose=(4.0, y, 0))]
    assert [e.kind for e in events if e.kind != "collision"] == ["off_road", "left_corridor"]
    assert "coverage too low" in sim.summary()["failures"][-1]


def test_low_coverage_images_fail_the_run(street_scene):
    sim = Simulator(street_scene, traffic="none", ego="external")
    sim.step(0.1, ego_pose=(0.0, 0.0, np.pi))
    assert sim.camera("front", labels=False).coverage < 0.5
    assert "1 of 1 images" in sim.summary()["failures"][0]
