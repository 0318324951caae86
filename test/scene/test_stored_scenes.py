"""Scenes that earlier releases stored have to open whole. Never replace their archives."""

import tarfile
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from aads_ros.actors.library import load_stored_actors
from aads_ros.geometry import SECOND_NS
from aads_ros.labels import Category
from aads_ros.reconstruct.report.summary import summarize_scene
from aads_ros.scene.layers import DAYLIGHT_RECORD
from aads_ros.scene.store import FORMAT_VERSION, Scene
from aads_ros.simulator import Simulator


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored_scene(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name(f"version_{request.param}.tar.xz")) as archive:
        archive.extractall(root, filter="data")
    return Scene(root / "scene"), dict(np.load(root / "truth.npz"))


def make_simulator_at(scene, stamp_ns, traffic="recorded", **options):
    simulator = Simulator(scene, traffic=traffic, **options)
    simulator.step((stamp_ns - simulator.stamp_ns) / SECOND_NS)
    return simulator


def test_camera_shows_the_street_and_replays_dynamic_objects(stored_scene):
    scene, truth = stored_scene
    frame = make_simulator_at(scene, truth["image_ns"]).camera("front")
    empty = make_simulator_at(scene, truth["image_ns"], "none").camera("front")
    error, error_of_empty = (np.abs(f.rgb.astype(int) - truth["rgb"]) for f in (frame, empty))
    is_dynamic = frame.instance != empty.instance
    assert error.mean() < 9
    assert (
        is_dynamic.sum() > 100
        and error[is_dynamic].mean() < 0.5 * error_of_empty[is_dynamic].mean()
    )
    for category in (Category.CAR, Category.SKY, Category.STRUCTURE):
        assert (frame.semantic[truth["category"] == category] == category).mean() > 0.7
    assert (truth["category"][is_dynamic] >= Category.CAR).mean() > 0.6
    assert (frame.semantic[is_dynamic] >= Category.CAR).mean() > 0.6


def test_lidar_returns_the_true_points(stored_scene):
    scene, truth = stored_scene
    rig = scene.rig.replace_sensor(scene.rig["top"].model_copy(update={"deskew": True}))
    sweep = make_simulator_at(scene, truth["sweep_ns"], rig=rig).lidar("top")
    assert len(sweep.xyz) == pytest.approx(4 * len(truth["xyz"]), rel=0.05)
    assert np.percentile(KDTree(sweep.xyz).query(truth["xyz"])[0], 75) < 0.1
    assert {Category.ROAD, Category.CAR, Category.STRUCTURE} <= set(sweep.semantic.tolist())
    assert 0.05 < sweep.intensity[sweep.semantic == Category.ROAD].mean() < 0.3


def test_traffic_drives_on_its_lanes_and_ground(stored_scene):
    scene, _ = stored_scene
    simulator = Simulator(scene, ego="external")
    simulator.step(0.1, scene.path.poses[0])
    detected_ids = set()
    for _ in range(10):
        simulator.step(1.0)
        cars = simulator.agents[np.linalg.norm(simulator.agents["velocity"], axis=1) > 3]
        assert np.abs(cars["position"][:, 2]).max(initial=0) < 0.3
        assert (
            np.abs(cars["position"][np.abs(cars["position"][:, 0]) < 20, 1] - 1.75).max(initial=0)
            < 4
        )
        detected_ids |= {*simulator.lidar("top").instance.tolist()} & {*cars["id"].tolist()}
    assert detected_ids


def test_lighting_actors_and_summary_are_read(stored_scene):
    scene, _ = stored_scene
    actor_library = Simulator(scene, traffic="none").sensing.actor_library
    stored_track_ids = {actor.track_id for actor in load_stored_actors(scene.root / "actors")}
    assert stored_track_ids <= {actor.track_id for actor in actor_library.actors}
    assert len(stored_track_ids) == 9
    assert actor_library.light.day["towards_sun"] == pytest.approx(
        scene.arrays.load(DAYLIGHT_RECORD)["towards_sun"][0]
    )
    assert dict(summarize_scene(scene))["removed"] == "2 car, 1 pedestrian"
