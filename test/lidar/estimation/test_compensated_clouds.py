"""Clouds that are motion-compensated and have no ring, time or intensity."""

from dataclasses import replace

import numpy as np
import pytest

from aads_ros.captures.cloud_layout import compute_sweep_fraction
from aads_ros.captures.model import Sweep
from aads_ros.geometry import Trajectory, invert_pose, make_pose_from_rpy, transform_points
from aads_ros.lidar.estimation.approximation import approximate_lidar
from aads_ros.lidar.estimation.beam_geometry import NoBeamsError
from aads_ros.lidar.estimation.calibration import fit_lidar
from aads_ros.lidar.estimation.point_times import restore_point_times
from aads_ros.sensors.lidar_model import LidarModel
from aads_ros.sensors.rig import Lidar, Mount, Rig
from aads_ros.synthetic import record

MODEL = LidarModel(
    elevation_deg=np.linspace(-22, 2, 24).tolist(),
    columns=600,
    start_azimuth_deg=70,
    clockwise=False,
    azimuth_noise_deg=0.02,
)
LIDAR = Lidar(name="top", mount=Mount(xyz=(1, 0, 1.9)), model=MODEL)


@pytest.fixture(scope="module")
def compensated_capture(busy_street):
    """Compensated to 80% of each sweep, with the times that a reader assumes."""
    capture = record(busy_street, Rig(lidars=(LIDAR,)))
    stream, path = capture.sweeps["top"], capture.path.compose_with(LIDAR.base_from_sensor)
    sweeps = {}
    for frame_id, stamp_ns in stream.present[["number", "stamp_ns"]].tolist():
        start, reference = path.interpolate_pose([stamp_ns, stamp_ns + 80_000_000])
        deskewed = stream.read(frame_id).deskew_points(path, stamp_ns)
        xyz = transform_points(invert_pose(reference) @ start, deskewed).astype(np.float32)
        time_s = (0.1 * compute_sweep_fraction(xyz)).astype(np.float32)
        sweeps[frame_id] = Sweep(xyz, np.full_like(time_s, 0.3), time_s, deskewed_to_s=0.05)
    stream = replace(stream, read=sweeps.__getitem__).shift_timestamps(30_000_000)
    rig = Rig(lidars=(LIDAR.model_copy(update={"model": LidarModel()}),))
    return replace(capture, rig=rig, sweeps={"top": stream}), path


def test_the_beams_are_fitted_whatever_the_start_and_direction(compensated_capture):
    capture, path = compensated_capture
    model = fit_lidar(capture, "top", path)
    assert model.elevation_deg == pytest.approx(MODEL.elevation_deg, abs=0.05)
    assert (model.columns, model.clockwise, model.rate_hz) == (600, False, 10)
    assert model.azimuth_noise_deg < 0.04


def test_with_coarse_poses_the_least_compensated_sector_gives_the_beams(compensated_capture):
    capture, path = compensated_capture
    tilt_rad = 0.004 * np.sin((path.stamps_ns - path.stamps_ns[0]) / 4e7)
    wobble = make_pose_from_rpy((0, 0, 0), np.outer(tilt_rad, (1, 1, 0)))
    coarse_path = Trajectory(path.stamps_ns, path.poses @ wobble)
    with pytest.raises(NoBeamsError):
        fit_lidar(capture, "top", coarse_path)
    stream = restore_point_times(capture.sweeps["top"], coarse_path)
    model = approximate_lidar(stream, coarse_path, LidarModel())
    assert model.elevation_deg == pytest.approx(MODEL.elevation_deg, abs=0.1)
    assert model.columns == pytest.approx(600, rel=0.03)
    assert model.field_of_view_deg == (-180, 180)


def test_a_cloud_without_beams_gets_a_model_of_its_density(compensated_capture):
    capture, path = compensated_capture
    xyz = np.random.default_rng(1).uniform((-30, -30, -2), (30, 30, 1), (20_000, 3)).astype("f4")
    sweep = Sweep(xyz, 0 * xyz[:, 0], 0 * xyz[:, 0])
    stream = replace(capture.sweeps["top"], read=lambda _: sweep)
    model = approximate_lidar(stream, path, LidarModel())
    assert len(model.elevation_deg) * model.columns == pytest.approx(len(xyz), rel=0.15)
