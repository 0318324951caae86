"""Step: calibrate the extrinsics and clock of each further LiDAR against the main one."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from aads_ros.arrays import BoolArray, Float64Array, Record, RecordArray
from aads_ros.captures.model import sample_frames
from aads_ros.geometry import SECOND_NS, Trajectory, invert_pose, transform_points
from aads_ros.reconstruct.alignment.calibration_errors import (
    REPORTED_ERROR,
    describe_calibration_error,
    measure_calibration_error,
)
from aads_ros.reconstruct.alignment.path_interpolation import (
    compute_pose_delta,
    make_pose_from_delta,
)
from aads_ros.reconstruct.alignment.sweep_registration import (
    SEARCH_RADIUS_M,
    compute_surfels,
    deskew_surfels,
)
from aads_ros.reconstruct.common.sampling import sample_evenly
from aads_ros.reconstruct.odometry import main_lidar
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.scene.layers import FRAME_TIMING, KEY_FRAMES
from aads_ros.sensors.rig import Mount

SWEEP_COUNT, SURFELS_PER_SWEEP = 8, 2000
TARGET_OFFSETS_M = (-4.0, 0.0, 4.0)  # along the path: two LiDARs may share little at one moment
LOSS_SCALES_M = (1.5, 1.0, 0.7, 0.5, 0.3, 0.2, 0.1, 0.05, 0.05)  # one for each ICP iteration
POINT_SIGMA_M = 0.1  # a sweep's errors are mostly common to its points
MIN_NORMAL_COSINE = 0.8
OUTLIER_RESIDUAL_M = 1e3  # of a match whose normals differ
HALF_SWEEP_NS = SECOND_NS // 20  # after a sweep's stamp, at which its velocity is taken
# Of extrinsics and clock. At a steady speed a late clock and a mount further back look the same.
PRIOR_SIGMA = np.array([0.03] * 3 + [np.radians(2)] * 3 + [0.05])
CORRECTED_ERROR = np.array([0.03, 0.15, 0.004])  # meters, degrees and seconds
MAX_WALL_NORMAL_Z = 0.7  # the ground fits at any yaw, so only walls verify the result
MIN_WALL_POINT_COUNT, INLIER_DISTANCE_M, MIN_INLIER_FRACTION = 100, 0.1, 0.5


class _SweepPair(NamedTuple):
    """The flat surfels of one sweep, and those of the main LiDAR around it in `map`."""

    stamp_ns: int
    surfels: RecordArray
    map_from_base: Trajectory
    target_tree: KDTree
    target_normals: Float64Array


def _compute_flat_surfels(job: Job, lidar_name: str, key_frame: Record) -> RecordArray:
    """The flat surfels of the sweep `key_frame` of `lidar_name`."""
    surfels = compute_surfels(job.capture.sweeps[lidar_name].read(int(key_frame["number"])))
    return np.asarray(surfels[surfels["flat"]])


def _pair_sweep(job: Job, lidar_name: str, main_name: str, key_frame: Record) -> _SweepPair:
    """Pair the sweep `key_frame` of `lidar_name` with nearby sweeps of the LiDAR `main_name`."""
    path, targets = job.scene.path, job.scene.load_key_frames(main_name)
    stamp_ns = int(key_frame["stamp_ns"])
    along_m = np.interp([*targets["stamp_ns"], stamp_ns], path.stamps_ns, path.distances_m)
    nearest = np.abs(along_m[:-1, None] - along_m[-1] - TARGET_OFFSETS_M).argmin(axis=0)
    points, normals = [], []
    for target in targets[np.unique(nearest)]:
        surfels = _compute_flat_surfels(job, main_name, target)
        map_from_main = job.get_sensor_path(main_name, target["stamp_ns"])
        deskewed = deskew_surfels(surfels, map_from_main, target["stamp_ns"])
        points.append(transform_points(target["pose"], deskewed))
        normals.append(surfels["normal"] @ target["pose"][:3, :3].T)
    return _SweepPair(
        stamp_ns=stamp_ns,
        surfels=sample_evenly(_compute_flat_surfels(job, lidar_name, key_frame), SURFELS_PER_SWEEP),
        map_from_base=path.slice_around(stamp_ns),
        target_tree=KDTree(np.concatenate(points)),
        target_normals=np.concatenate(normals),
    )


def _compute_residuals(
    pair: _SweepPair, base_from_lidar: Float64Array, clock_offset_s: float, loss_scale_m: float
) -> tuple[Float64Array, Float64Array, BoolArray]:
    """The point-to-plane residuals [N] of `pair`, their Jacobian [N, 7], and which are on walls."""
    path = pair.map_from_base.compose_with(base_from_lidar)
    stamp_ns = pair.stamp_ns + round(clock_offset_s * SECOND_NS)
    pose, points = path.interpolate_pose(stamp_ns), deskew_surfels(pair.surfels, path, stamp_ns)
    map_points, radius_m = transform_points(pose, points), SEARCH_RADIUS_M + 2 * loss_scale_m
    distances_m, nearest = pair.target_tree.query(map_points, distance_upper_bound=radius_m)
    is_matched = np.isfinite(distances_m)
    points, nearest = points[is_matched], nearest[is_matched]
    normals = pair.target_normals[nearest]
    residuals_m = ((map_points[is_matched] - pair.target_tree.data[nearest]) * normals).sum(axis=1)
    lidar_normals = normals @ pose[:3, :3]
    by_extrinsics = np.hstack([lidar_normals, np.cross(points, lidar_normals)])
    by_clock = by_extrinsics @ np.concatenate(path.compute_twist(stamp_ns + HALF_SWEEP_NS))
    cosines = (pair.surfels["normal"][is_matched] * lidar_normals).sum(axis=1)
    return (
        np.where(np.abs(cosines) > MIN_NORMAL_COSINE, residuals_m, OUTLIER_RESIDUAL_M),
        np.column_stack([by_extrinsics, by_clock]),
        np.abs(normals[:, 2]) < MAX_WALL_NORMAL_Z,
    )


def _fit_calibration(
    pairs: list[_SweepPair], supplied_pose: Float64Array
) -> tuple[Float64Array, Float64Array]:
    """The delta [7] to the extrinsics `supplied_pose` and the clock that best aligns `pairs`.

    Also returns the remaining distances between the walls that both LiDARs saw.
    """
    pose, delta, prior = supplied_pose, np.zeros(7), PRIOR_SIGMA**-2
    for scale_m in LOSS_SCALES_M:
        parts = (_compute_residuals(pair, pose, delta[6], scale_m) for pair in pairs)
        residuals_m, jacobian, is_wall = map(np.concatenate, zip(*parts, strict=True))
        weighted = jacobian.T / (1 + (residuals_m / scale_m) ** 2) ** 2 / POINT_SIGMA_M**2
        hessian = weighted @ jacobian + np.diag(prior)
        step = -np.linalg.solve(hessian, weighted @ residuals_m + prior * delta)
        pose = pose @ make_pose_from_delta(step[:6])
        delta = np.append(compute_pose_delta(invert_pose(supplied_pose) @ pose), delta[6] + step[6])
    return delta, np.abs(residuals_m[is_wall])


def _apply_calibration(job: Job, lidar_name: str, delta: Float64Array) -> None:
    """Change the extrinsics, stamps and key poses of `lidar_name` by `delta` [7]."""
    lidar, offset_ns = job.scene.rig[lidar_name], round(delta[6] * SECOND_NS)
    base_from_lidar = lidar.base_from_sensor @ make_pose_from_delta(delta[:6])
    timing = job.scene.load_timing(lidar_name).copy()
    key_frames = job.scene.load_key_frames(lidar_name).copy()
    for frames in (timing, key_frames):
        frames["stamp_ns"] += offset_ns
        frames["end_ns"] += offset_ns
    key_frames["pose"] = job.scene.path.interpolate_pose(key_frames["stamp_ns"]) @ base_from_lidar
    job.arrays.save(FRAME_TIMING.at(lidar_name), timing)
    job.arrays.save(KEY_FRAMES.at(lidar_name), key_frames)
    lidar = lidar.model_copy(update={"mount": Mount.from_pose(base_from_lidar)})
    job.update_manifest(rig=job.scene.rig.replace_sensor(lidar))
    job.apply_lidar_clock_offsets()


def _calibrate_lidar(job: Job, name: str, main_name: str) -> None:
    """Correct the LiDAR `name` against `main_name`, or warn that this is not possible."""
    key_frames = sample_frames(job.scene.load_key_frames(name), job.scene.path, SWEEP_COUNT)
    pairs = job.map("Aligning LiDARs", partial(_pair_sweep, job, name, main_name), list(key_frames))
    delta, wall_distances_m = _fit_calibration(pairs, job.scene.rig[name].base_from_sensor)
    error = measure_calibration_error(delta[:6], delta[6])
    if len(wall_distances_m) < MIN_WALL_POINT_COUNT:
        job.add_warning(
            f"{name}: it shares too few walls with {main_name} to check its extrinsic and clock"
        )
    elif (fraction := (wall_distances_m < INLIER_DISTANCE_M).mean()) < MIN_INLIER_FRACTION:
        job.add_warning(
            f"{name}: only {fraction:.0%} of its walls lie on those of {main_name}, and no small "
            "correction helps. Check its extrinsic and clock, or leave it out with --lidar."
        )
    elif (error > CORRECTED_ERROR).any():
        _apply_calibration(job, name, delta)
        if (error > REPORTED_ERROR).any():
            job.add_warning(describe_calibration_error(name, main_name, error))


def refine_lidar_extrinsics(job: Job) -> None:
    """Update the extrinsics, `FRAME_TIMING` and `KEY_FRAMES` of the further LiDARs of `job`."""
    main_name = main_lidar(job.capture)
    for lidar in job.scene.rig.lidars:
        if lidar.name != main_name and len(job.scene.load_key_frames(lidar.name)):
            _calibrate_lidar(job, lidar.name, main_name)
