from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from aads_ros.geometry import invert_pose, make_pose_from_rpy, transform_points
from aads_ros.reconstruct import key_frames, odometry
from aads_ros.reconstruct.alignment import lidar_extrinsics
from aads_ros.reconstruct.runtime.job import BuildOptions, Job
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import Lidar, Mount, Rig
from aads_ros.synthetic import Street, make_rig, record

SIDE = Lidar(
    name="side",
    mount=Mount(xyz=(0.9, 0.6, 1.6), rpy_deg=(0, 20, 90)),
    model=LidarModel(elevation_deg=np.linspace(-15, 15, 16).tolist(), columns=512),
)


@pytest.fixture(scope="module")
def two_lidar_capture():
    capture = record(Street(12.0), Rig(lidars=(*make_rig(beams=32, columns=512).lidars, SIDE)))
    return replace(
        capture, sweeps={n: replace(s, read=cache(s.read)) for n, s in capture.sweeps.items()}
    )


def correct_calibration(two_lidar_capture, directory, xyz=(0, 0, 0), rpy_deg=(0, 0, 0), late_ms=0):
    """Perturb the side LiDAR; return the build's notes and the points' 90th-percentile error."""
    mount = Mount.from_pose(make_pose_from_rpy(xyz, np.radians(rpy_deg)) @ SIDE.base_from_sensor)
    rig = two_lidar_capture.rig.replace_sensor(SIDE.model_copy(update={"mount": mount}))
    capture = replace(two_lidar_capture, rig=rig).shift_timestamps({"side": late_ms * 10**6})
    options = BuildOptions(key_spacing_m=1.5)
    for run_step in (
        odometry.write_initial_path,
        key_frames.write_key_frames,
        lidar_extrinsics.refine_lidar_extrinsics,
    ):
        run_step(Job(capture, directory, options))
    job = Job(capture, directory, options)
    key = job.scene.load_key_frames("side")[3]
    assert key["stamp_ns"] == job.capture.sweeps["side"].timing["stamp_ns"][key["number"]]
    sweep, points = job.read_sweep("side", key)
    path = two_lidar_capture.path.compose_with(SIDE.base_from_sensor)
    stamp_ns = two_lidar_capture.sweeps["side"].timing["stamp_ns"][key["number"]]
    errors_m = transform_points(
        invert_pose(path.interpolate_pose(stamp_ns)) @ key["pose"], points
    ) - sweep.deskew_points(path, stamp_ns)
    return "".join(job.scene.manifest.notes), np.percentile(np.linalg.norm(errors_m, axis=1), 90)


def test_a_correct_calibration_is_unchanged(two_lidar_capture, tmp_path):
    assert correct_calibration(two_lidar_capture, tmp_path) == ("", pytest.approx(0, abs=1e-4))


@pytest.mark.parametrize(
    ("error", "note"),
    [
        ({"xyz": (0, 0.08, -0.05), "rpy_deg": (0.3, 0, 0.6)}, ""),
        ({"late_ms": 20}, ""),
        ({"rpy_deg": (0, 1, 4)}, "4.1 degrees"),
        ({"late_ms": -100}, "ms. The scene uses the estimate"),
    ],
)
def test_errors_are_corrected_and_large_ones_reported(two_lidar_capture, tmp_path, error, note):
    notes, error_m = correct_calibration(two_lidar_capture, tmp_path, **error)
    assert error_m < 0.04
    assert note in notes if note else not notes


@pytest.mark.parametrize("error", [{"rpy_deg": (0, 0, 90)}, {"rpy_deg": (0, 0, 180)}])
def test_uncorrectable_extrinsics_are_reported(two_lidar_capture, tmp_path, error):
    assert "extrinsic" in correct_calibration(two_lidar_capture, tmp_path, **error)[0]
