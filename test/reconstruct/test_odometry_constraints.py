from dataclasses import replace

import numpy as np
import pytest

from aads_ros.captures.diagnostics import diagnose_capture
from aads_ros.captures.gnss import FIX, SpeedProfile
from aads_ros.captures.model import IMU_SAMPLE, Sweep
from aads_ros.geometry import GeoReference, Trajectory, get_yaw, make_pose, make_pose_from_rpy
from aads_ros.reconstruct.odometry import estimate_odometry
from aads_ros.reconstruct.odometry_constraints import OdometryConstraints
from aads_ros.synthetic import Street, make_rig, record

PERIOD_NS = 10**8
BASE_FROM_LIDAR = make_pose_from_rpy((1, 0, 1.8), (0, 0, np.pi / 2))
NO_FIXES, NO_IMU = np.zeros(0, FIX), np.zeros(0, IMU_SAMPLE)


def make_fixes(north_m, start_ns=0):
    fixes = np.zeros(len(north_m), FIX)
    fixes["stamp_ns"] = start_ns + np.arange(len(north_m)) * PERIOD_NS
    fixes["geodetic"] = GeoReference(35, 139, 0).to_geodetic(np.outer(north_m, (0, 1, 0)))
    return fixes


def make_imu(yaw_rate=0.0, acceleration=(0, 0, 9.81)):
    samples = np.zeros(801, IMU_SAMPLE)
    samples["stamp_ns"], samples["acceleration"] = np.arange(801) * 10**7, acceleration
    samples["rotation_rate"][:, 2] = yaw_rate
    return samples


def test_gnss_speed_corrects_odometry_in_a_featureless_corridor():
    along_m, height_m = (
        a.ravel() for a in np.meshgrid(np.arange(-15, 15, 0.3), np.arange(0, 4, 0.3))
    )
    walls = [np.c_[along_m, np.full_like(along_m, side_m), height_m] for side_m in (-4, 5)]
    in_base = np.concatenate([*walls, np.c_[along_m, 2 * height_m - 4, 0 * along_m]])
    xyz = ((in_base - BASE_FROM_LIDAR[:3, 3]) @ BASE_FROM_LIDAR[:3, :3]).astype(np.float32)
    zeros = np.zeros(len(xyz), np.float32)
    sweeps = [(index * PERIOD_NS, Sweep(xyz, zeros, zeros)) for index in range(12)]
    assert abs(estimate_odometry(sweeps, BASE_FROM_LIDAR).distances_m[-1] - 8.8) > 2
    constraints = OdometryConstraints(make_fixes(np.arange(13) * 0.8), NO_IMU, BASE_FROM_LIDAR)
    path = estimate_odometry(sweeps, BASE_FROM_LIDAR, constraints)
    assert BASE_FROM_LIDAR[:3, :3] @ path.poses[-1, :3, 3] == pytest.approx((8.8, 0, 0), abs=0.7)
    assert "the GNSS fixes give" in constraints.describe_disagreements()[0]


def test_jumps_noise_and_frozen_fixes_do_not_contradict_the_true_speed():
    north_m = np.arange(300) * 0.8 + np.random.default_rng(0).normal(0, 0.3, 300)
    north_m[60:] += 15
    north_m[150:220] = north_m[150]
    profile = SpeedProfile.from_fixes(make_fixes(north_m))
    speeds_mps, tolerances_mps = np.transpose(
        [profile.interpolate_speed(i * PERIOD_NS) for i in range(300)]
    )
    assert (np.abs(speeds_mps - 8) < tolerances_mps).all()
    assert tolerances_mps[185] == np.inf
    assert tolerances_mps[65] < 4


@pytest.mark.parametrize(("gyro_scale", "is_used"), [(1, True), (57.3, False), (-1, False)])
def test_gyroscope_predicts_rotations_only_if_it_agrees(gyro_scale, is_used):
    constraints = OdometryConstraints(NO_FIXES, make_imu(0.3 * gyro_scale), BASE_FROM_LIDAR)
    for index in range(30):
        step = make_pose_from_rpy((0, -1, 0), (0, 0, 0.03))
        constraints.accept_step(step, index * PERIOD_NS, (index + 1) * PERIOD_NS)
    predicted = constraints.predict_step(np.eye(4), 30 * PERIOD_NS, 31 * PERIOD_NS)
    assert get_yaw(predicted) == pytest.approx(0.03 * is_used)
    assert bool(constraints.describe_disagreements()) != is_used


def test_gravity_levels_an_accelerating_drive_on_a_slope():
    times_s, slope_rad = np.arange(81) / 10, 0.1
    path = Trajectory(
        np.arange(81) * PERIOD_NS, make_pose(np.eye(3), np.outer(times_s**2 / 2, (1, 0, 0)))
    )
    imu = make_imu(acceleration=(1 + 9.81 * np.sin(slope_rad), 0, 9.81 * np.cos(slope_rad)))
    leveled = OdometryConstraints(NO_FIXES, imu, BASE_FROM_LIDAR).level_path(path)
    assert leveled.poses[-1, 2, 3] == pytest.approx(32 * np.sin(slope_rad), abs=0.1)


@pytest.mark.parametrize("scale", [1, 0.3])
def test_supplied_poses_are_checked_against_the_fixes(scale):
    capture = record(Street(20.0, movers=0), make_rig(32, 32, beams=4, columns=16))
    stamps_ns = capture.span_ns[0] + np.arange(30) * PERIOD_NS
    distances_m = np.interp(stamps_ns, capture.path.stamps_ns, capture.path.distances_m)
    notes = diagnose_capture(replace(capture, fixes=make_fixes(scale * distances_m, stamps_ns[0])))
    assert any("GNSS fixes at" in note for note in notes) == (scale != 1)


def test_rotations_stay_orthonormal_over_many_sweeps():
    rng = np.random.default_rng(0)
    room = rng.uniform(-8, 8, (3000, 3))
    room[np.arange(3000), np.arange(3000) % 3] = rng.choice((-8.3, 8.3), 3000)
    clouds = (room + rng.normal(0, 0.01, (50, *room.shape))).astype(np.float32)
    sweeps = [Sweep(xyz, 0 * xyz[:, 0], 0 * xyz[:, 0]) for xyz in clouds]
    path = estimate_odometry(((k * PERIOD_NS, s) for k, s in enumerate(sweeps)), np.eye(4))
    rotations = path.poses[:, :3, :3]
    assert np.abs(rotations @ rotations.swapaxes(1, 2) - np.eye(3)).max() < 1e-9
    assert np.abs(path.poses[-1] - np.eye(4)).max() < 0.05
