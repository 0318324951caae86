"""Step: a first path, from the capture's poses or else from LiDAR odometry."""

from collections.abc import Iterable

import numpy as np
import small_gicp
from scipy.spatial import KDTree

from aads_ros.arrays import Float64Array, FloatArray
from aads_ros.captures.gnss import FIX
from aads_ros.captures.model import IMU_SAMPLE, Capture, Sweep, sample_frames
from aads_ros.errors import AadsError
from aads_ros.geometry import (
    SECOND_NS,
    Trajectory,
    get_rotation,
    invert_pose,
    make_pose,
    transform_points,
)
from aads_ros.reconstruct.odometry_constraints import OdometryConstraints
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import INITIAL_PATH
from aads_ros.scene.layers import PATH

SWEEP_VOXEL_M = 0.4
MAP_VOXEL_M = 1.0
MAP_HISTORY_SWEEPS = 30  # a voxel that none of this many sweeps has hit is dropped
EGO_RADIUS_M = 2.5
MAX_RANGE_M = 100.0
MIN_POINT_COUNT = 30
# Search for the speed at the first sweep.
INITIAL_SPEEDS_MPS = np.r_[0:46, -8:0]
PROBE_COUNT = 1000
MIN_PROBE_HEIGHT_M = 0.5  # the ground matches at any speed
MAX_PROBE_ERROR_M = 0.8


def main_lidar(capture: Capture) -> str:
    """The LiDAR that poses are taken from: the one with the most returns."""
    sizes = {
        name: max(
            len(stream.read(n).xyz)
            for n in sample_frames(stream.present, None, 3)["number"].tolist()
        )
        for name, stream in capture.sweeps.items()
        if len(stream.present)
    }
    return max(sizes, key=lambda name: sizes[name])


def _search_initial_motion(
    earlier: FloatArray, later: FloatArray, interval_s: float, base_from_lidar: Float64Array
) -> Float64Array:
    """The forward translation [4, 4] that best matches clouds `earlier` and `later` [N, 3].

    They are `interval_s` apart. ICP alone does not converge on a drive that starts at speed.
    """
    earlier, later = (
        xyz[transform_points(base_from_lidar, xyz)[:, 2] > MIN_PROBE_HEIGHT_M]
        for xyz in (earlier, later)
    )
    tree, probes = KDTree(earlier), later[:: len(later) // PROBE_COUNT + 1]
    shifts = np.outer(INITIAL_SPEEDS_MPS * interval_s, base_from_lidar[0, :3])
    errors_m = tree.query(probes + shifts[:, None], distance_upper_bound=MAX_PROBE_ERROR_M)[0]
    costs = np.minimum(errors_m, MAX_PROBE_ERROR_M).sum(axis=1)
    return make_pose(np.eye(3), shifts[costs.argmin()])


def _prepare_cloud(sweep: Sweep, stamp_ns: int, mean_ns: int, path: Trajectory) -> Float64Array:
    """The points [N, 3] of `sweep` at `stamp_ns` in range, deskewed along `path` to `mean_ns`."""
    range_m = np.linalg.norm(sweep.xyz, axis=1)
    start_pose, mean_pose = path.interpolate_pose([stamp_ns, mean_ns])
    xyz = sweep.deskew_points(path, stamp_ns)[(range_m > EGO_RADIUS_M) & (range_m < MAX_RANGE_M)]
    return transform_points(invert_pose(mean_pose) @ start_pose, xyz)


def estimate_odometry(
    sweeps: Iterable[tuple[int, Sweep]],
    base_from_lidar: Float64Array,
    constraints: OdometryConstraints | None = None,
) -> Trajectory:
    """The LiDAR's poses relative to its first, from `sweeps` with their stamps in nanoseconds.

    Each sweep is registered to a map of the earlier ones by voxelised GICP (Koide et al. 2021),
    from a constant-velocity prediction, which also deskews it. `constraints` improve the
    prediction and check the result.
    """
    no_measurements = np.zeros(0, FIX), np.zeros(0, IMU_SAMPLE)
    constraints = constraints or OdometryConstraints(*no_measurements, base_from_lidar)
    voxel_map = small_gicp.GaussianVoxelMap(MAP_VOXEL_M)
    voxel_map.set_lru(horizon=MAP_HISTORY_SWEEPS, clear_cycle=MAP_HISTORY_SWEEPS // 3)
    stamps_ns: list[int] = []
    poses: list[Float64Array] = []
    motion = Trajectory.from_pose(np.eye(4))
    for stamp_ns, sweep in sweeps:
        if len(sweep.xyz) < MIN_POINT_COUNT:
            continue
        time_s = sweep.time_s.mean() if sweep.deskewed_to_s is None else sweep.deskewed_to_s
        mean_ns = stamp_ns + round(float(time_s) * SECOND_NS)
        if stamps_ns and mean_ns <= stamps_ns[-1]:
            continue
        if len(poses) > 1:
            motion = Trajectory(np.array(stamps_ns[-2:]), np.array(poses[-2:]))
            step = invert_pose(poses[-1]) @ motion.interpolate_pose(mean_ns)
            pose = poses[-1] @ constraints.predict_step(step, stamps_ns[-1], mean_ns)
            motion = Trajectory(np.array([stamps_ns[-1], mean_ns]), np.array([poses[-1], pose]))
        if len(xyz := _prepare_cloud(sweep, stamp_ns, mean_ns, motion)) < MIN_POINT_COUNT:
            continue
        if not poses:
            first_xyz, first = xyz, (sweep, stamp_ns, mean_ns)
            stamps_ns, poses = [mean_ns], [np.eye(4)]
            continue
        if len(poses) == 1:  # only now is there a velocity to deskew the first two sweeps with
            interval_s = (mean_ns - stamps_ns[0]) / SECOND_NS
            pose = _search_initial_motion(first_xyz, xyz, interval_s, base_from_lidar)
            pose = constraints.limit_step(pose, stamps_ns[0], mean_ns)
            motion = Trajectory(np.array([*stamps_ns, mean_ns]), np.array([*poses, pose]))
            first_xyz = _prepare_cloud(*first, motion)
            voxel_map.insert(small_gicp.preprocess_points(first_xyz, SWEEP_VOXEL_M)[0])
            xyz = _prepare_cloud(sweep, stamp_ns, mean_ns, motion)
        cloud, _ = small_gicp.preprocess_points(xyz, SWEEP_VOXEL_M)
        pose = small_gicp.align(voxel_map, cloud, motion.interpolate_pose(mean_ns)).T_target_source
        pose = poses[-1] @ constraints.accept_step(
            invert_pose(poses[-1]) @ pose, stamps_ns[-1], mean_ns
        )
        # Inversion assumes an orthonormal rotation, whose rounding error would triple each sweep.
        pose = make_pose(get_rotation(pose).as_matrix(), pose[:3, 3])
        voxel_map.insert(cloud, pose)
        stamps_ns.append(mean_ns)
        poses.append(pose)
    if not poses:
        raise AadsError(f"odometry needs a sweep with {MIN_POINT_COUNT} points; supply poses")
    return Trajectory(np.array(stamps_ns), np.array(poses))


def _estimate_path(job: Job) -> Trajectory:
    """`map_from_base` from the main LiDAR of `job`; `map` is the first `base_link`, leveled."""
    name = main_lidar(job.capture)
    stream, base_from_lidar = job.capture.sweeps[name], job.capture.rig[name].base_from_sensor
    sweeps = (
        (int(frame["stamp_ns"]), stream.read(int(frame["number"])))
        for frame in job.iterate_with_progress("LiDAR odometry", list(stream.present))
    )
    constraints = OdometryConstraints(job.capture.fixes, job.capture.imu, base_from_lidar)
    path = estimate_odometry(sweeps, base_from_lidar, constraints)
    path = path.compose_with(invert_pose(base_from_lidar))
    for note in constraints.describe_disagreements():
        job.add_warning(note)
    first_pose = path.interpolate_pose(job.capture.span_ns[0])
    return constraints.level_path(Trajectory(path.stamps_ns, invert_pose(first_pose) @ path.poses))


def write_initial_path(job: Job) -> None:
    """Writes `path`, and keeps it in scratch for the alignment to start from."""
    job.save_path((job.capture.path or _estimate_path(job)).slice_between(*job.capture.span_ns))
    job.arrays.save(INITIAL_PATH, job.arrays.load(PATH))
