"""Step: check the refined path against the capture's own poses, and georeference it by GNSS."""

from collections.abc import Iterator

import numpy as np

from aads_ros.arrays import Float64Array, Int64Array
from aads_ros.captures.gnss import fit_georeference
from aads_ros.geometry import SECOND_NS, Trajectory, get_yaw, invert_pose
from aads_ros.reconstruct.alignment.path_interpolation import ROTATION_NOISE_RAD
from aads_ros.reconstruct.runtime.job import Job

STEP_NS = SECOND_NS // 5
MIN_TRAVEL_M = 3.0
CLOCK_OFFSETS_NS = np.arange(-50, 51) * (SECOND_NS // 100)  # that are tried
# Disagreements beyond these are reported.
MAX_DIRECTION_DEG, MAX_LENGTH_FRACTION, MAX_CLOCK_OFFSET_S = 3.0, 0.1, 0.03


def _compute_motions(path: Trajectory, stamps_ns: Int64Array) -> Float64Array:
    """The x, y, z in meters and yaw in radians [N - 1, 4] of `path` between its `stamps_ns`."""
    poses = path.interpolate_pose(stamps_ns)
    motions = invert_pose(poses[:-1]) @ poses[1:]
    return np.column_stack([motions[:, :3, 3], get_yaw(motions)])


def describe_disagreements(refined: Trajectory, supplied: Trajectory) -> Iterator[str]:
    """Yield how the path `refined` differs from `supplied` in length, direction and clock."""
    stamps_ns = np.arange(refined.stamps_ns[0], refined.stamps_ns[-1], STEP_NS)
    if len(stamps_ns) < 3:
        return
    measured, expected = _compute_motions(refined, stamps_ns), _compute_motions(supplied, stamps_ns)
    expected_steps_m = np.linalg.norm(expected[:, :3], axis=1)
    measured_m, expected_m = np.linalg.norm(measured[:, :3], axis=1).sum(), expected_steps_m.sum()
    if max(measured_m, expected_m) < MIN_TRAVEL_M:
        return
    if abs(measured_m - expected_m) > MAX_LENGTH_FRACTION * max(measured_m, expected_m):
        yield f"the LiDAR saw {measured_m:.0f} m of travel and the poses say {expected_m:.0f} m"
    # Medians, because GNSS positions jump. The signs turn reversing into driving forward.
    is_moving = expected_steps_m >= expected_m / len(expected) / 2
    signs = np.sign(expected[is_moving, :1])
    a, b = (np.median(signs * motions[is_moving, :3], axis=0) for motions in (measured, expected))
    angle_deg = np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b)), a @ b))
    if angle_deg > MAX_DIRECTION_DEG:
        yield f"the LiDAR and the poses differ by {angle_deg:.1f} degrees on the way ahead"
    yaw_errors_rad = [
        (measured - _compute_motions(supplied, stamps_ns + offset_ns))[:, 3].std()
        for offset_ns in CLOCK_OFFSETS_NS
    ]
    offset_s = CLOCK_OFFSETS_NS[np.argmin(yaw_errors_rad)] / SECOND_NS
    unshifted_rad = yaw_errors_rad[len(yaw_errors_rad) // 2]
    is_significant = unshifted_rad > 2 * min(yaw_errors_rad) + ROTATION_NOISE_RAD
    if abs(offset_s) >= MAX_CLOCK_OFFSET_S and is_significant:
        yield f"the LiDAR's turns fit the poses best with {offset_s:+.2f} s on its stamps"


def check_capture_poses(job: Job) -> None:
    """Warn of disagreements in `job`, and fit a georeference if its capture has none."""
    if job.capture.path is not None:
        for text in describe_disagreements(job.scene.path, job.capture.path):
            job.add_warning(f"{text}: check the poses, and the LiDAR's extrinsic and clock")
    if job.scene.manifest.georeference is None:
        job.update_manifest(georeference=fit_georeference(job.scene.path, job.capture.fixes))
