"""The ego that follows a recorded path."""

import math

import numpy as np

from aads_ros.ego.state import EgoState, Gear
from aads_ros.geometry import SECOND_NS, Trajectory, get_rotation, invert_pose

DIFFERENCE_STEP_NS = SECOND_NS // 10
MIN_SPEED_MPS = 0.5  # below this, the path determines neither steering nor gear


class RecordedDrive:
    """Ego states along `path`, with derivatives by central differences."""

    def __init__(self, path: Trajectory, wheelbase_m: float) -> None:
        self._path, self._wheelbase_m = path, wheelbase_m
        # The ends have no neighbors, so they take the derivatives of the nearest stamp that has.
        first_ns = path.stamps_ns[0] + DIFFERENCE_STEP_NS
        last_ns = path.stamps_ns[-1] - DIFFERENCE_STEP_NS
        stamps_ns = np.minimum(np.maximum(path.stamps_ns, first_ns), last_ns)
        before, current, after = (
            path.interpolate_pose(stamps_ns + offset * DIFFERENCE_STEP_NS) for offset in (-1, 0, 1)
        )
        backward, forward = ((invert_pose(current) @ pose)[:, :3, 3] for pose in (before, after))
        step_s = DIFFERENCE_STEP_NS / SECOND_NS
        rotation = get_rotation(invert_pose(before) @ after).as_rotvec()
        differences = [(forward - backward) / 2, rotation / 2, (forward + backward) / step_s]
        self._derivatives = np.stack(differences, 1) / step_s

    def interpolate_state(self, scene_ns: int, stamp_ns: int) -> EgoState:
        """Return the state at the path's own time `scene_ns`, stamped with `stamp_ns`."""
        stamps_ns, derivatives = self._path.stamps_ns, self._derivatives
        after = min(int(np.searchsorted(stamps_ns, scene_ns)), len(stamps_ns) - 1)
        before = max(after - 1, 0)
        span_ns = max(stamps_ns[after] - stamps_ns[before], 1)
        weight = min((scene_ns - stamps_ns[before]) / span_ns, 1.0)
        velocity, turn_rate, acceleration = (
            derivatives[before] * (1 - weight) + derivatives[after] * weight
        )
        curvature = turn_rate[2] / velocity[0] if abs(velocity[0]) > MIN_SPEED_MPS else 0.0
        steering_rad = math.atan(curvature * self._wheelbase_m)
        gear = Gear.REVERSE if velocity[0] < -MIN_SPEED_MPS else Gear.DRIVE
        pose = self._path.interpolate_pose(scene_ns)
        return EgoState(stamp_ns, pose, velocity, turn_rate, acceleration, steering_rad, gear)
