import gzip
import json
import os
import pickle
import sys
import types
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from aads_ros import captures
from aads_ros.captures import CaptureFormat, ReadOptions, open_capture
from aads_ros.captures.readers import pandaset
from aads_ros.captures.readers.pandas_pickle import read_dataframe
from aads_ros.errors import FileError
from aads_ros.geometry import (
    GeoReference,
    get_rotation,
    get_yaw,
    is_inside_box,
    make_pose_from_rpy,
    transform_points,
    wrap_angle,
)
from aads_ros.labels import Category
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import BODY_FROM_OPTICAL

FRAME_COUNT, FIRST_STAMP_S, AXLE_HEIGHT_M = 10, 1_557_539_924.5, 0.3
EARTH = GeoReference(37.8, -122.4, 3.0)
# Each camera's yaw in degrees, and its trigger time relative to the end of the sweep.
CAMERAS = {"front_camera": (0, -0.05), "left_camera": (90, -0.08), "back_camera": (180, -0.1)}
BEAM_ELEVATIONS_RAD = np.radians([-25, -19, -14, -12, -10])


def get_base_poses(time_s):
    """`map_from_base` on a left turn at 10 m/s, with the origin on the ground."""
    yaw = 0.7 + 0.1 * np.atleast_1d(time_s)
    positions = 100 * np.c_[np.sin(yaw), -np.cos(yaw), 0 * yaw]
    return make_pose_from_rpy(positions, np.c_[0 * yaw, 0 * yaw, yaw])


def get_camera_extrinsic(name):
    return (
        make_pose_from_rpy((0.9, 0, 2.1), (0, 0, np.radians(CAMERAS[name][0]))) @ BODY_FROM_OPTICAL
    )


BASE_FROM_LIDAR = get_camera_extrinsic("front_camera") @ pandaset.FRONT_CAMERA_FROM_PANDAR64


class Reduced:
    """Pickles as a call of `function` with `arguments`, followed by `state`."""

    def __init__(self, function, arguments, state=None):
        self.reduction = (function, arguments, state)

    def __reduce__(self):
        return self.reduction


def write_dataframe(file, columns):
    """Pickle `columns` in pandas' block format, one block per dtype, without pandas."""
    module = types.ModuleType("pandas")
    for name in ("DataFrame", "BlockManager", "Index", "_new_Index"):
        setattr(module, name, type(name, (), {"__module__": "pandas"}))
    arrays = [np.array(v, object if isinstance(v[0], str) else None) for v in columns.values()]
    blocks = []
    for dtype in dict.fromkeys(array.dtype for array in arrays):
        indices = np.flatnonzero([array.dtype == dtype for array in arrays])
        locations = slice(int(indices[0]), int(indices[0]) + 1, 1) if len(indices) == 1 else indices
        values = np.asfortranarray([arrays[index] for index in indices])
        blocks.append({"values": values, "mgr_locs": locations})
    names = Reduced(module._new_Index, (module.Index, {"data": np.array(list(columns), object)}))
    state = ([], [], [], {"0.14.1": {"axes": [names], "blocks": blocks}})
    dataframe = Reduced(module.DataFrame, (), {"_data": Reduced(module.BlockManager, (), state)})
    file.parent.mkdir(parents=True, exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "pandas", module)
        file.write_bytes(gzip.compress(pickle.dumps(dataframe, protocol=3)))


def write_poses(directory, time_s, poses):
    directory.mkdir(parents=True)
    records = [
        {
            "position": dict(zip("xyz", pose[:3, 3], strict=True)),
            "heading": dict(zip("xyzw", get_rotation(pose).as_quat(), strict=True)),
        }
        for pose in poses
    ]
    (directory / "poses.json").write_text(json.dumps(records))
    (directory / "timestamps.json").write_text(json.dumps((FIRST_STAMP_S + time_s).tolist()))


def cast_ground_points(end_s):
    """World points [N, 3] and times [N] of one clockwise revolution over the plane z = 0."""
    fraction, elevation = (
        a.ravel() for a in np.meshgrid(np.arange(720) / 720, BEAM_ELEVATIONS_RAD)
    )
    time_s, azimuth = end_s - 0.1 + 0.1 * fraction, np.pi - 2 * np.pi * fraction
    poses = get_base_poses(time_s) @ BASE_FROM_LIDAR
    rays = np.c_[np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]
    rays = np.einsum("nij,nj->ni", poses[:, :3, :3], rays)
    return poses[:, :3, 3] - rays * (poses[:, 2, 3] / rays[:, 2])[:, None], time_s


@pytest.fixture
def sequence(tmp_path):
    """A sequence with data for frames 2, 3 and 5, and poses for all."""
    root, end_s = tmp_path / "001", np.arange(FRAME_COUNT) / 10
    base_from_vehicle = make_pose_from_rpy((0, 0, AXLE_HEIGHT_M), (0, 0, -np.pi / 2))
    vehicle_poses = get_base_poses(end_s) @ base_from_vehicle
    for name in ("lidar", "meta"):
        write_poses(root / name, end_s, vehicle_poses)
    geodetic = EARTH.to_geodetic(vehicle_poses[:, :3, 3])
    fixes = [dict(zip(("lat", "long", "height"), row, strict=True)) for row in geodetic]
    (root / "meta/gps.json").write_text(json.dumps(fixes))
    for name, (_, delay_s) in CAMERAS.items():
        directory, time_s = root / "camera" / name, end_s + delay_s
        write_poses(directory, time_s, get_base_poses(time_s) @ get_camera_extrinsic(name))
        (directory / "intrinsics.json").write_text('{"fx": 50, "fy": 51, "cx": 32, "cy": 15}')
        for frame_id in (2, 3, 5):
            Image.new("RGB", (64, 32), (40 * frame_id, 0, 0)).save(directory / f"{frame_id:02}.jpg")
    for frame_id in (2, 3, 5):
        xyz, time_s = cast_ground_points(end_s[frame_id])
        device = (np.arange(len(xyz)) % 10 == 0).astype(np.int64)
        points = dict(zip("xyz", xyz.T, strict=True))
        points |= {"i": np.full(len(xyz), 51.0), "t": FIRST_STAMP_S + time_s, "d": device}
        file_name = f"{frame_id:02}.pkl.gz"
        write_dataframe(root / "lidar" / file_name, points)
        if frame_id != 5:
            write_dataframe(root / "annotations/semseg" / file_name, {"class": 7 + device})
        x, y = get_base_poses(end_s[frame_id] + 2)[0, :2, 3]
        cuboids = {
            "uuid": ["b", "a", "c"],
            "label": ["Car", "Car", "Cones"],
            "yaw": [0.2] * 3,
            "position.x": [x + 0.5, x, 0.0],
            "position.y": [y, y, 0.0],
            "position.z": [0.75] * 3,
            "dimensions.x": [1.8] * 3,
            "dimensions.y": [4.5] * 3,
            "dimensions.z": [1.5] * 3,
            "cuboids.sensor_id": [1, 0, -1],
            "cuboids.sibling_id": ["a", "b", "-"],
        }
        write_dataframe(root / "annotations/cuboids" / file_name, cuboids)
    return root


def test_cameras_keep_their_own_stamps_and_poses(sequence):
    capture = open_capture(sequence)
    assert capture.format == "PandaSet" and set(capture.images) == set(CAMERAS)
    for name, (_, delay_s) in CAMERAS.items():
        frames = capture.images[name].present
        assert frames["number"].tolist() == [2, 3, 5]
        time_s = frames["number"] / 10 + delay_s
        assert frames["stamp_ns"] / 1e9 - FIRST_STAMP_S == pytest.approx(time_s, abs=1e-6)
        poses = (
            capture.path.interpolate_pose(frames["stamp_ns"]) @ capture.rig[name].base_from_sensor
        )
        assert poses == pytest.approx(get_base_poses(time_s) @ get_camera_extrinsic(name), abs=3e-3)
        assert capture.images[name].read(5)[0, 0, 0] == pytest.approx(200, abs=3)
    assert capture.path.poses[:, 2, 3] == pytest.approx(0, abs=0.01)
    assert capture.georeference.to_geodetic(np.zeros(3))[:2] == pytest.approx((37.8, -122.4))


def test_points_are_in_the_sensor_frame_of_their_firing_time(sequence):
    capture = open_capture(sequence)
    sweep = capture.sweeps["pandar64"].read(3)
    elevation = np.arctan2(sweep.xyz[:, 2], np.hypot(*sweep.xyz[:, :2].T))
    assert np.abs(elevation[:, None] - BEAM_ELEVATIONS_RAD).min(axis=1).max() < 5e-4
    azimuth = np.arctan2(sweep.xyz[:, 1], sweep.xyz[:, 0])
    assert np.abs(wrap_angle(azimuth - np.pi + 20 * np.pi * sweep.time_s)).max() < 2e-3
    assert sweep.intensity == pytest.approx(0.2) and set(sweep.category) == {Category.ROAD}
    assert capture.sweeps["pandar64"].read(5).category is None
    forward = capture.sweeps["pandar_gt"].read(3)
    assert set(forward.category) == {Category.LANE_PAINT}
    stamp_ns = int(capture.sweeps["pandar_gt"].timing["stamp_ns"][3])
    path = capture.path.compose_with(capture.rig["pandar_gt"].base_from_sensor)
    map_xyz = transform_points(
        path.interpolate_pose(stamp_ns), forward.deskew_points(path, stamp_ns)
    )
    assert map_xyz == pytest.approx(cast_ground_points(0.3)[0][::10], abs=1e-3)


def test_sibling_cuboids_become_one_track(sequence):
    (track,) = open_capture(sequence).tracks
    assert track["position"] == pytest.approx(get_base_poses([2.2, 2.3, 2.5])[:, :3, 3])
    assert track["size"][0] == pytest.approx((4.5, 1.8, 1.5))
    assert track["rpy_rad"][:, 2] == pytest.approx(0.2 + np.pi / 2)
    assert track["stamp_ns"] / 1e9 - FIRST_STAMP_S == pytest.approx([0.15, 0.25, 0.45], abs=0.005)


def test_sensors_can_be_selected(sequence):
    capture = open_capture(sequence, ReadOptions(cameras=("left_camera",), lidars=("pandar64",)))
    selected = [name for name, stream in capture.streams.items() if len(stream.present)]
    assert selected == ["left_camera", "pandar64"]


@pytest.mark.parametrize("directory", ["lidar", "annotations/cuboids", "annotations/semseg"])
def test_pickle_that_would_run_code_is_refused(sequence, tmp_path, directory):
    marker = tmp_path / "executed"
    payload = pickle.dumps(Reduced(os.mkdir, (str(marker),)))
    (sequence / directory / "03.pkl.gz").write_bytes(gzip.compress(payload))
    with pytest.raises(FileError, match=r"03\.pkl\.gz: .*refusing to load the global \w+\.mkdir"):
        open_capture(sequence)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("lidar/03.pkl.gz", gzip.compress(pickle.dumps([1])), "not a complete pickled DataFrame"),
        ("lidar/03.pkl.gz", gzip.compress(pickle.dumps([1]))[:-9], "not a complete pickled"),
        ("lidar/timestamps.json", b"[1.0, 2.0]", "2 times for 10 frames"),
        ("lidar/poses.json", b'[{"position": {}}]', "no key 'x'"),
        ("camera/left_camera/intrinsics.json", b"{", "not a JSON list"),
        ("camera/left_camera/77.jpg", b"", "no time for frame 77"),
    ],
    ids=["list", "truncated", "stamps", "poses", "intrinsics", "untimed"],
)
def test_bad_file_is_named_with_its_cause(sequence, file_name, content, message):
    (sequence / file_name).write_bytes(content)
    with pytest.raises(FileError, match=message):
        open_capture(sequence)


def test_registered_format_is_detected_and_options_apply(drive, tmp_path, monkeypatch):
    log_format = CaptureFormat(
        description="a .drive file",
        matches=lambda path: path.suffix == ".drive",
        read=lambda path, options, progress: replace(drive, source=path, format="drive file"),
    )
    monkeypatch.setattr(captures, "CAPTURE_FORMATS", [*captures.CAPTURE_FORMATS, log_format])
    (tmp_path / "a.drive").touch()
    capture = open_capture(tmp_path / "a.drive", ReadOptions(frames=(2, 4)))
    assert capture.format == "drive file"
    assert capture.sweeps["top"].present["number"].tolist() == [2, 3]
    with pytest.raises(FileError, match=r"expected .*a PandaSet sequence.* or a \.drive file"):
        open_capture(tmp_path)


def test_published_sequence_has_sharp_beams_and_boxes_around_its_cars(data):
    capture = open_capture(data / "pandaset/001")
    assert len(capture.images) == 6
    frame, sweep = capture.sweeps["pandar64"].timing[42], capture.sweeps["pandar64"].read(42)
    elevation_deg = np.degrees(np.arctan2(sweep.xyz[:, 2], np.hypot(*sweep.xyz[:, :2].T)))
    beams_deg = np.array(LidarModel.model_validate("pandar64").elevation_deg)
    assert np.percentile(np.abs(elevation_deg[:, None] - beams_deg).min(axis=1), 90) < 0.065
    path = capture.path.compose_with(capture.rig["pandar64"].base_from_sensor)
    local = sweep.deskew_points(path, int(frame["stamp_ns"]))[sweep.category == Category.CAR]
    cars = transform_points(path.interpolate_pose(frame["stamp_ns"]), local)
    rows = capture.tracks.rows
    rows = rows[(rows["stamp_ns"] >= frame["stamp_ns"]) & (rows["stamp_ns"] <= frame["end_ns"])]
    poses = make_pose_from_rpy(rows["position"], rows["rpy_rad"])
    inside = [is_inside_box(cars, *box, 0.1) for box in zip(poses, rows["size"], strict=True)]
    assert np.any(inside, axis=0).mean() > 0.95
    moving = np.linalg.norm(rows["velocity"], axis=1) > 5
    course_rad = np.arctan2(rows["velocity"][moving, 1], rows["velocity"][moving, 0])
    assert np.median(np.abs(wrap_angle(course_rad - get_yaw(poses[moving])))) < 0.05
    assert len(read_dataframe(data / "pandaset/001/lidar/38.pkl.gz")["x"]) == 172_083
