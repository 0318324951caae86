"""GNSS and IMU measurements as constraints on LiDAR odometry.

Scan registration fails along a street whose walls look the same from everywhere, and at sudden
turns. GNSS speed bounds the first, and the gyroscope predicts the second.
"""

import numpy as np
from scipy.integrate import cumulative_trapezoid
from scipy.spatial.transform import Rotation

from aads_ros.arrays import Float64Array, RecordArray
from aads_ros.captures.gnss import SpeedProfile
from aads_ros.geometry import SECOND_NS, Trajectory, get_rotation, make_pose

MIN_DIRECTED_FRACTION = 0.3  # of the expected step; a shorter one has no reliable direction
MIN_RELIABLE_STEP_M, MIN_NOTED_TRAVEL_M = 0.2, 1.0
MAX_GYRO_ERROR_FRACTION, MIN_CHECKED_ROTATION_RAD = 0.5, np.radians(20)
GRAVITY_MPS2, GRAVITY_TOLERANCE_MPS2 = 9.81, 0.5
MIN_LEVELING_SPAN_NS = 5 * SECOND_NS
MAX_LEVELING_RAD = np.radians(20)


class OdometryConstraints:
    """Predicts and checks each step of one LiDAR's odometry."""

    def __init__(self, fixes: RecordArray, imu: RecordArray, base_from_lidar: Float64Array) -> None:
        """Use the `FIX` records `fixes` and the `IMU_SAMPLE` records `imu`; either may be empty."""
        self._speeds, self._imu = SpeedProfile.from_fixes(fixes), imu
        self._direction = base_from_lidar[0, :3]  # of the last reliable step, in the LiDAR's frame
        self._lidar_from_base = base_from_lidar[:3, :3].T
        self._imu_times_s = (imu["stamp_ns"] - imu["stamp_ns"][:1]) / SECOND_NS
        self._angles_rad = np.zeros((0, 3))  # the integral of the rotation rate
        if len(imu) > 1:
            rates = imu["rotation_rate"]
            self._angles_rad = cumulative_trapezoid(rates, self._imu_times_s, axis=0, initial=0)
        # Sums over the steps: the errors of two predictions of the rotation, and the rotation.
        self._gyro_error_rad = self._extrapolation_error_rad = self._rotation_rad = 0.0
        self._last_rotation = np.zeros(3)
        self._lidar_travel_m = self._gnss_travel_m = 0.0  # of the corrected steps

    def _integrate_gyro(self, start_ns: int, end_ns: int) -> Float64Array | None:
        """Return the LiDAR's rotation vector [3] from `start_ns` to `end_ns`, if the IMU has it."""
        stamps_ns = self._imu["stamp_ns"]
        if len(stamps_ns) < 2 or start_ns < stamps_ns[0] or end_ns > stamps_ns[-1]:
            return None
        times_s = (np.array([start_ns, end_ns]) - stamps_ns[0]) / SECOND_NS
        first, last = np.searchsorted(self._imu_times_s, times_s)
        near = slice(max(first - 1, 0), last + 1)
        angles = [np.interp(times_s, self._imu_times_s[near], a) for a in self._angles_rad[near].T]
        return np.asarray(self._lidar_from_base @ np.diff(angles)[:, 0])

    def predict_step(self, step: Float64Array, start_ns: int, end_ns: int) -> Float64Array:
        """Return `step` [4, 4], extrapolated for `start_ns` to `end_ns`, with the gyro's rotation.

        The gyroscope is used only while it predicts better, so wrong units or axes do no harm.
        """
        rotation = self._integrate_gyro(start_ns, end_ns)
        if rotation is None or self._gyro_error_rad > self._extrapolation_error_rad:
            return step
        return make_pose(Rotation.from_rotvec(rotation).as_matrix(), step[:3, 3])

    def limit_step(self, step: Float64Array, start_ns: int, end_ns: int) -> Float64Array:
        """Return `step` [4, 4] from `start_ns` to `end_ns`, at the GNSS speed if it is far off."""
        interval_s, length_m = (end_ns - start_ns) / SECOND_NS, np.linalg.norm(step[:3, 3])
        speed_mps, tolerance_mps = self._speeds.interpolate_speed((start_ns + end_ns) // 2)
        if abs(length_m / interval_s - speed_mps) <= tolerance_mps:
            return step
        is_directed = length_m > MIN_DIRECTED_FRACTION * speed_mps * interval_s
        sign = -1 if is_directed and step[:3, 3] @ self._direction < 0 else 1
        translation = step[:3, 3] - self._direction * (step[:3, 3] @ self._direction)
        return make_pose(
            step[:3, :3], translation + sign * self._direction * speed_mps * interval_s
        )

    def accept_step(self, step: Float64Array, start_ns: int, end_ns: int) -> Float64Array:
        """Record the registered `step` [4, 4] from `start_ns` to `end_ns`; return it limited."""
        rotation = get_rotation(step).as_rotvec()
        if (measured := self._integrate_gyro(start_ns, end_ns)) is not None:
            self._gyro_error_rad += float(np.linalg.norm(rotation - measured))
            self._extrapolation_error_rad += float(np.linalg.norm(rotation - self._last_rotation))
            self._rotation_rad += float(np.linalg.norm(rotation))
        self._last_rotation = rotation
        limited, length_m = self.limit_step(step, start_ns, end_ns), np.linalg.norm(step[:3, 3])
        if limited is not step:
            self._lidar_travel_m += float(length_m)
            self._gnss_travel_m += float(np.linalg.norm(limited[:3, 3]))
        elif length_m > MIN_RELIABLE_STEP_M:
            self._direction = step[:3, 3] / length_m
        return limited

    @property
    def is_imu_consistent(self) -> bool:
        """Whether the gyroscope's rotations resemble those that were registered."""
        max_error_rad = max(MAX_GYRO_ERROR_FRACTION * self._rotation_rad, MIN_CHECKED_ROTATION_RAD)
        return self._gyro_error_rad < max(max_error_rad, 2 * self._extrapolation_error_rad)

    def level_path(self, path: Trajectory) -> Trajectory:
        """Return `path`, the poses of the base, rotated about the origin so that gravity is -z."""
        start_ns, end_ns = path.stamps_ns[[0, -1]].tolist()
        samples = self._imu[(self._imu["stamp_ns"] >= start_ns) & (self._imu["stamp_ns"] <= end_ns)]
        span_ns = int(np.ptp(samples["stamp_ns"])) if len(samples) else 0
        if span_ns < MIN_LEVELING_SPAN_NS or not self.is_imu_consistent:
            return path
        rotations = path.interpolate_pose(samples["stamp_ns"])[:, :3, :3]
        up = np.einsum("nij,nj->i", rotations, samples["acceleration"]) / len(samples)
        first, last = (path.compute_twist(int(stamp))[0] for stamp in samples["stamp_ns"][[0, -1]])
        up -= (rotations[-1] @ last - rotations[0] @ first) * SECOND_NS / span_ns
        if abs(np.linalg.norm(up) - GRAVITY_MPS2) > GRAVITY_TOLERANCE_MPS2:
            return path
        rotation = Rotation.align_vectors([(0, 0, 1)], [up / np.linalg.norm(up)])[0]
        if rotation.magnitude() > MAX_LEVELING_RAD:
            return path
        return Trajectory(path.stamps_ns, make_pose(rotation.as_matrix(), np.zeros(3)) @ path.poses)

    def describe_disagreements(self) -> list[str]:
        """Return notes on where the odometry disagreed with the GNSS fixes or the IMU."""
        notes = []
        if abs(self._gnss_travel_m - self._lidar_travel_m) > MIN_NOTED_TRAVEL_M:
            notes.append(
                f"LiDAR odometry measured {self._lidar_travel_m:.1f} m where the GNSS fixes give "
                f"{self._gnss_travel_m:.1f} m, so the path follows their speed there"
            )
        if not self.is_imu_consistent:
            notes.append(
                "the IMU's rotations differ from the LiDAR's: check its units and extrinsics"
            )
        return notes
