"""The ego's kinematic state, and its recent history."""

import math
from collections import deque
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.geometry import SECOND_NS, Trajectory, get_rotation, make_pose
from aads_ros.scene.ground import Ground

MAX_POSE_GAP_NS = 3 * SECOND_NS  # also the length of the history
VELOCITY_WINDOW_NS = SECOND_NS // 10  # velocity is estimated over at least this long
MIN_STALE_TIMEOUT_NS = SECOND_NS // 2
STALE_PERIOD_COUNT = 3
TRACK_PER_WHEELBASE = 0.6
# A pose that exceeds these limits is a discontinuity, which no rendered frame may span.
MAX_SPEED_MPS = 70.0
MAX_ACCELERATION_MPS2 = 20.0
MAX_YAW_RATE_RAD_S = 3.0
POSITION_TOLERANCE_M = 1.0
HEADING_TOLERANCE_RAD = 0.35


class Gear(IntEnum):
    """The position of the gear selector."""

    PARK = 0
    REVERSE = 1
    NEUTRAL = 2
    DRIVE = 3


@dataclass(frozen=True, eq=False)
class EgoState:
    """The ego at `stamp_ns`; `pose` is map_from_base [4, 4].

    `velocity` (m/s), `turn_rate` (angular velocity, rad/s) and `acceleration` (m/s^2, without
    gravity) are vectors [3] in `base_link`.
    """

    stamp_ns: int
    pose: Float64Array
    velocity: Float64Array = field(default_factory=lambda: np.zeros(3))
    turn_rate: Float64Array = field(default_factory=lambda: np.zeros(3))
    acceleration: Float64Array = field(default_factory=lambda: np.zeros(3))
    steering_rad: float = 0.0
    gear: Gear = Gear.DRIVE

    @property
    def speed_mps(self) -> float:
        """The longitudinal speed; negative in reverse."""
        return float(self.velocity[0])

    @property
    def yaw_rad(self) -> float:
        """The heading in `map`."""
        return math.atan2(self.pose[1, 0], self.pose[0, 0])

    def extrapolate_to(self, stamp_ns: int) -> "EgoState":
        """Return the state at a nearby `stamp_ns`, at constant velocity and yaw rate."""
        dt_s = (stamp_ns - self.stamp_ns) / SECOND_NS
        forward_m, left_m = self.velocity[:2] * dt_s
        step = make_planar_pose(forward_m, left_m, self.turn_rate[2] * dt_s)
        return replace(self, stamp_ns=stamp_ns, pose=self.pose @ step)


def make_planar_pose(x: float, y: float, yaw_rad: float) -> Float64Array:
    """Build a level pose [4, 4] at (`x`, `y`, 0) with the heading `yaw_rad`."""
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    return np.array([[cos, -sin, 0, x], [sin, cos, 0, y], [0, 0, 1, 0], [0, 0, 0, 1.0]])


def make_ground_pose(
    ground: Ground, x: float, y: float, yaw_rad: float, wheelbase_m: float
) -> Float64Array:
    """Build map_from_base [4, 4] with the rear axle at `x`, `y` and the wheels on `ground`."""
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    track_m = TRACK_PER_WHEELBASE * wheelbase_m
    wheel_xy = np.array([(0, 0.5), (0, -0.5), (1, 0.5), (1, -0.5)]) * (wheelbase_m, track_m)
    z = ground.height_at(wheel_xy @ ((cos, sin), (-sin, cos)) + (x, y)).tolist()
    pitch_rad = math.atan2(z[0] + z[1] - z[2] - z[3], 2 * wheelbase_m)
    roll_rad = math.atan2(z[0] + z[2] - z[1] - z[3], 2 * track_m)
    cos_pitch, sin_pitch = math.cos(pitch_rad), math.sin(pitch_rad)
    cos_roll, sin_roll = math.cos(roll_rad), math.sin(roll_rad)
    tilt = [
        [cos_pitch, sin_pitch * sin_roll, sin_pitch * cos_roll],
        [0, cos_roll, -sin_roll],
        [-sin_pitch, cos_pitch * sin_roll, cos_pitch * cos_roll],
    ]
    pose = make_planar_pose(x, y, yaw_rad) @ make_pose(tilt, (0, 0, 0))
    pose[2, 3] = (z[0] + z[1]) / 2
    return pose


def get_stale_timeout_ns(period_ns: int) -> int:
    """Return the wait after which a stream with one pose every `period_ns` counts as stopped."""
    return min(max(STALE_PERIOD_COUNT * period_ns, MIN_STALE_TIMEOUT_NS), MAX_POSE_GAP_NS)


class StateHistory:
    """The `states` of the last `MAX_POSE_GAP_NS` of one continuous motion, oldest first."""

    def __init__(self) -> None:
        self.states: deque[EgoState] = deque()

    def append_state(self, state: EgoState) -> None:
        """Append the newest `state`, and drop those that have expired."""
        self.states.append(state)
        while len(self.states) > 2 and self.states[1].stamp_ns < state.stamp_ns - MAX_POSE_GAP_NS:
            self.states.popleft()

    def _find_at_or_before(self, stamp_ns: int) -> EgoState:
        """Return the newest state that is not after `stamp_ns`, or else the oldest one."""
        return next((s for s in reversed(self.states) if s.stamp_ns <= stamp_ns), self.states[0])

    def is_stale_at(self, stamp_ns: int) -> bool:
        """Whether a state is overdue at `stamp_ns`, given the period of the last two."""
        if len(self.states) < 2:
            return not self.states or stamp_ns - self.states[-1].stamp_ns > MAX_POSE_GAP_NS
        previous_ns, last_ns = self.states[-2].stamp_ns, self.states[-1].stamp_ns
        return stamp_ns - last_ns > get_stale_timeout_ns(last_ns - previous_ns)

    def is_discontinuous(self, stamp_ns: int, pose: Float64Array) -> bool:
        """Whether `pose` [4, 4] at `stamp_ns` is too far from the extrapolated last state."""
        last = self.states[-1]
        dt_s = (stamp_ns - last.stamp_ns) / SECOND_NS
        predicted = last.extrapolate_to(stamp_ns).pose
        max_error_m = POSITION_TOLERANCE_M + MAX_ACCELERATION_MPS2 * dt_s**2 / 2
        if len(self.states) == 1 and not last.velocity.any():  # the speed is not known yet
            max_error_m += MAX_SPEED_MPS * dt_s
        heading_error_rad = math.acos(min(max(float(predicted[:3, 0] @ pose[:3, 0]), -1.0), 1.0))
        if heading_error_rad > HEADING_TOLERANCE_RAD + MAX_YAW_RATE_RAD_S * dt_s:
            return True
        return bool(np.linalg.norm(pose[:3, 3] - predicted[:3, 3]) > max_error_m)

    def estimate_state(self, stamp_ns: int, pose: Float64Array) -> EgoState:
        """Return the state at a new `pose` [4, 4] and `stamp_ns`, by backward differences."""
        if not self.states:
            return EgoState(stamp_ns, pose)
        before = self._find_at_or_before(stamp_ns - VELOCITY_WINDOW_NS)
        rate_hz = SECOND_NS / (stamp_ns - before.stamp_ns)
        velocity = (pose[:3, 3] - before.pose[:3, 3]) @ pose[:3, :3] * rate_hz
        turn_rate = get_rotation(before.pose[:3, :3].T @ pose[:3, :3]).as_rotvec() * rate_hz
        return EgoState(stamp_ns, pose, velocity, turn_rate)

    def predict_state(self, stamp_ns: int) -> EgoState:
        """Extrapolate the state to `stamp_ns`. An ego whose states are stale is stationary."""
        state = self._find_at_or_before(stamp_ns)
        if self.is_stale_at(stamp_ns):
            return EgoState(stamp_ns, state.pose)
        return state.extrapolate_to(stamp_ns)

    def slice_trajectory(self, start_ns: int, end_ns: int) -> Trajectory:
        """Return the poses that span `start_ns` to `end_ns`: at least two, to show the motion."""
        first_ns = self._find_at_or_before(min(start_ns, self.states[-1].stamp_ns - 1)).stamp_ns
        selected: list[EgoState] = []
        for state in self.states:
            if state.stamp_ns >= first_ns:
                selected.append(state)
                if state.stamp_ns >= end_ns and len(selected) > 1:
                    break
        if len(selected) == 1:
            selected.append(selected[0].extrapolate_to(selected[0].stamp_ns + VELOCITY_WINDOW_NS))
        stamps_ns = np.array([state.stamp_ns for state in selected])
        return Trajectory(stamps_ns, np.stack([state.pose for state in selected]))
