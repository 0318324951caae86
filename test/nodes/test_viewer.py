"""The viewer's servers, and what a live and a recorded run log to Rerun."""

import json
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest

pytest.importorskip("rerun")

import psutil
import rerun as rr

from aads_ros.errors import FileError
from aads_ros.geometry import Trajectory, make_pose_from_rpy
from aads_ros.messages import primitives
from aads_ros.messages.bag import BagWriter
from aads_ros.viewer.bag import log_bag
from aads_ros.viewer.recording import RunRecording
from aads_ros.viewer.server import serve_viewer
from aads_ros.viewer.transforms import TransformHistory


class ObservedStream(rr.RecordingStream):
    """A real recording that also keeps the archetypes of each entity."""

    def __init__(self):
        super().__init__("test")
        self.storage, self.entities = self.memory_recording(), {}

    def log(self, path, archetype, **options):
        self.entities.setdefault(path, {}).setdefault(type(archetype), []).append(archetype)
        super().log(path, archetype, strict=True, **options)


def get_values(component_batch):
    return np.array(component_batch.as_arrow_array().to_pylist())


def test_the_servers_stay_on_loopback_without_analytics(tmp_path, monkeypatch):
    for variable in ("XDG_CONFIG_HOME", "XDG_DATA_HOME"):  # Rerun's default enables analytics
        monkeypatch.setenv(variable, str(tmp_path))
    with serve_viewer() as address:
        (server,) = [
            c for c in psutil.Process().children() if "aads_ros.viewer.server" in c.cmdline()
        ]
        connection = HTTPConnection(urlsplit(address.page_url).netloc)
        connection.request("GET", "/")
        response = connection.getresponse()
        page = response.read().decode()
        listeners = [each for each in server.net_connections() if each.status == "LISTEN"]
    assert [each.laddr.ip for each in listeners] == ["127.0.0.1"] * 3
    assert '<meta name="rerun-analytics" content="off"' in page and "fonts.g" not in page
    assert response.getheader("Content-Security-Policy").startswith(
        "default-src 'self' http://127."
    )
    assert not server.is_running() and not list(tmp_path.iterdir())


def test_a_sensor_is_placed_by_the_nearest_transform_or_else_by_the_true_pose():
    def make_pose(x):
        return make_pose_from_rpy((x, 0, 0), (0, 0, 0))

    history = TransformHistory()
    history.add_transforms(primitives.make_tf_message(0, [("base", "lidar", make_pose(1))]), True)
    history.add_ego_path(
        100, Trajectory(np.array([0, 200]), np.stack([make_pose(0), make_pose(8)]))
    )
    assert history.resolve_pose("lidar", 100)[0, 3] == pytest.approx(5)
    for stamp_ns in (100, 200):
        message = primitives.make_tf_message(stamp_ns, [("map", "base", make_pose(stamp_ns))])
        history.add_transforms(message, False)
    assert history.resolve_pose("lidar", 110)[0, 3] == pytest.approx(101)


def test_a_bag_with_nothing_to_show_is_refused_with_the_cause(tmp_path):
    with pytest.raises(FileError, match="no such file"):
        log_bag(tmp_path / "bag", RunRecording(ObservedStream()))
    with pytest.raises(FileError, match="not a bag"):
        log_bag(tmp_path, RunRecording(ObservedStream()))
    with BagWriter(tmp_path / "bag") as bag:
        bag.add_topic("/image", "sensor_msgs/msg/Image")
        bag.write_message("/image", 0, b"\0\1\0\0cut")
    with pytest.raises(FileError, match="no message to show; skipped 1 messages on /image"):
        log_bag(tmp_path / "bag", RunRecording(ObservedStream()))


def test_a_run_is_shown_live_and_from_its_bag(stack, street_scene, tmp_path):
    scenario, bag = tmp_path / "hit.yaml", tmp_path / "bag"
    scenario.write_text(json.dumps({"agents": [{"start": {"along_m": 9}}]}))
    arguments = "--traffic", "none", "--lockstep", "--scenario", scenario, "--record", bag
    run = stack.start_run(street_scene, *arguments, "--view")
    shown = "front/image_raw", "front/camera_info", "top/points", "markers", "events"
    list_subscribers = stack.node.node.get_subscriptions_info_by_topic
    stack.wait_until(
        lambda: all(
            "aads_viewer" in [s.node_name for s in list_subscribers(f"/aads/{t}")] for t in shown
        )
    )
    assert stack.spin_until_exit(run) == 1
    assert "viewer: http://127.0.0.1:" in run.log and "collision with car" in run.log
    assert "not showing" not in run.log and run.summary["ended_by"] == "collision"

    stream = ObservedStream()
    assert log_bag(bag, RunRecording(stream))[1] == []
    entities = stream.entities
    assert {rr.EncodedImage, rr.Pinhole, rr.Transform3D} == set(entities["world/cameras/front"])
    assert len(entities["world/lanes"][rr.LineStrips3D][0].strips) > 2
    assert "collision with car" in get_values(entities["verdict/events"][rr.TextLog][0].text)[0]
    (path,) = get_values(entities["world/path/0"][rr.LineStrips3D][-1].strips)
    assert path[0, 0] == pytest.approx(0, abs=0.1) and path[-1, 0] > 2
    center = get_values(entities["world/agents"][rr.Boxes3D][-1].centers)[-1]
    cloud = entities["world/clouds/top"]
    lidar_xyz = get_values(cloud[rr.Transform3D][-1].translation)[0]
    points = get_values(cloud[rr.Points3D][-1].positions) + lidar_xyz
    assert center[0] == pytest.approx(9, abs=0.1) and lidar_xyz[0] > 2
    assert np.count_nonzero((np.abs(points - center) < (2.5, 1, 0.5)).all(axis=1)) > 50
