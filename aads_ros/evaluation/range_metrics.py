"""Per-ray range metrics of simulated sweeps against the generated street's ground truth."""

import numpy as np

from aads_ros.arrays import FloatArray
from aads_ros.geometry import SECOND_NS, Trajectory
from aads_ros.lidar.frame import LidarFrame
from aads_ros.sensors.rig import Lidar
from aads_ros.synthetic import Street

RANGE_TOLERANCE_M = 0.1


def compute_range_images(
    street: Street, lidar: Lidar, path: Trajectory, frame: LidarFrame
) -> tuple[FloatArray, FloatArray]:
    """Return the ranges [R, C] in `frame`, and those of the same rays cast into `street`.

    `lidar` moves along `path`. Dynamic objects are left out, and a ray with no return is infinite.
    """
    model, rays = lidar.model, lidar.model.compute_rays()
    time_s = rays.sweep_fractions / model.rate_hz
    poses = (
        path.interpolate_pose(frame.stamp_ns + (time_s * SECOND_NS).astype(np.int64))
        @ lidar.base_from_sensor
    )
    origins, directions = (np.einsum("cij,rcj->rci", poses[:, :3, :3], part) for part in rays[:2])
    true_m = street.cast(origins + poses[:, :3, 3], directions).range_m
    true_m[(true_m < model.min_range_m) | (true_m > model.max_range_m)] = np.inf
    cells = frame.ring, np.searchsorted((time_s[1:] + time_s[:-1]) / 2, frame.time)
    simulated_m = np.full_like(true_m, np.inf)
    simulated_m[cells] = np.linalg.norm(frame.xyz - rays.origins[cells], axis=1)
    return simulated_m, true_m


def score_ranges(simulated_m: FloatArray, true_m: FloatArray) -> dict[str, float]:
    """Compare the range images `simulated_m` and `true_m` [R, C].

    `present` and `within_10_cm` are fractions of the true returns. `invented` is the fraction of
    simulated returns that are false positives.
    """
    simulated, true = np.isfinite(simulated_m), np.isfinite(true_m)
    error_m = np.abs(simulated_m[simulated & true] - true_m[simulated & true])
    return {
        "median_error_m": float(np.median(error_m)),
        "present": len(error_m) / int(true.sum()),
        "within_10_cm": float(np.sum(error_m < RANGE_TOLERANCE_M) / true.sum()),
        "invented": float(np.sum(simulated & ~true) / simulated.sum()),
    }
