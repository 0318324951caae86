import fcntl
import os
from functools import partial
from pathlib import Path

import pytest
from hypothesis import settings
from traffic_helpers import SPEED_MPS

from aads_ros.captures import folder, open_capture
from aads_ros.reconstruct.pipeline import build_scene
from aads_ros.reconstruct.runtime.job import BuildOptions, Job
from aads_ros.reconstruct.steps import STEPS
from aads_ros.scene.store import Scene
from aads_ros.sensors.rig import Rig
from aads_ros.synthetic import Street, make_rig, record

os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if "AADS_TEST_DATA" not in os.environ:
        pytest.skip("AADS_TEST_DATA is not set")
    return Path(os.environ["AADS_TEST_DATA"])


@pytest.fixture(scope="session")
def drive_0001(data):
    return data / "kitti/2011_09_26/2011_09_26_drive_0001_sync"


@pytest.fixture(scope="session")
def drive_0005(data):
    return data / "kitti/2011_09_26/2011_09_26_drive_0005_sync"


@pytest.fixture(scope="session")
def write_once(tmp_path_factory):
    """A function that calls `write(path)` in one pytest-xdist worker only, and returns `path`."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def write_once(relative_path, write):
        path = root / "shared" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        with (path.parent / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (marker := path.parent / "finished").exists():
                write(path)
                marker.touch()
        return path

    return write_once


@pytest.fixture(scope="session")
def street():
    return Street(length_m=24, seed=0, movers=0, speed_mps=10)


@pytest.fixture(scope="session")
def street_capture(street, write_once):
    capture = record(street, make_rig(320, 96, cameras=1, beams=32, columns=512))
    return write_once("street_capture/capture", partial(folder.write, capture))


@pytest.fixture(scope="session")
def street_scene(street_capture, write_once):
    return Scene(write_once("street/scene", partial(build_scene, open_capture(street_capture))))


@pytest.fixture(scope="session")
def scene_0005(drive_0005, write_once):
    """Frames 8 to 23 of the left camera and the LiDAR, less those of the hold-out test."""

    def is_selected(name, timing):
        frame_ids = timing["number"]
        return (frame_ids >= 8) & (frame_ids < 24) & (frame_ids % 4 != 2) & (name != "image_03")

    capture = open_capture(drive_0005).filter_frames(is_selected)
    return Scene(write_once("0005/scene", partial(build_scene, capture)))


@pytest.fixture(scope="session")
def traffic_scene(write_once):
    """140 m of street with tracks and inferred lanes, and without any sensor's layers."""
    step_names = ("odometry", "key_frames", "ground_height", "road_users", "lanes")
    rig = Rig(lidars=make_rig(64, 32, cameras=1, beams=32, columns=512).lidars)
    capture = record(Street(length_m=140, seed=0, movers=3, speed_mps=SPEED_MPS), rig, boxes=True)

    def run_steps(root):
        root.mkdir(exist_ok=True)
        for step in (step for step in STEPS if step.name in step_names):
            step.run(Job(capture, root, BuildOptions(key_spacing_m=2.5)))

    return Scene(write_once("traffic/scene", run_steps))
