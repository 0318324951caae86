"""Poses from the stack under test: validation, clock conversion and transform lookup."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float64Array
from aads_ros.errors import AadsError
from aads_ros.geometry import SECOND_NS, invert_pose, make_pose_from_quaternion

MAX_COORDINATE_M = 2e7
QUATERNION_NORM_TOLERANCE = 0.1
ORTHOGONALITY_TOLERANCE = 1e-3
PLANAR_TOLERANCE = 1e-6
# A stamp whose offset from the clock is in this range is taken to be on the same clock.
MIN_STAMP_OFFSET_NS, MAX_STAMP_OFFSET_NS = -5 * SECOND_NS, SECOND_NS
MAX_DELAY_NS = SECOND_NS // 2
CLOCK_CHANGE_STAMP_COUNT = 3  # this many consecutive outliers mean another clock


class PoseError(AadsError):
    """A pose that cannot be used. The run continues without it."""


def make_validated_pose(position: Sequence[float], xyzw: Sequence[float]) -> Float64Array:
    """Build a pose [4, 4] from `position` (m) and the quaternion `xyzw`, or raise `PoseError`."""
    if not all(map(math.isfinite, (*position, *xyzw))):
        raise PoseError("the pose holds NaN or infinity")
    if max(map(abs, position)) > MAX_COORDINATE_M:
        raise PoseError(f"the position is not on Earth: it exceeds {MAX_COORDINATE_M:g} m")
    if abs(math.hypot(*xyzw) - 1) > QUATERNION_NORM_TOLERANCE:
        raise PoseError("the quaternion is not of unit length; no rotation is w = 1")
    return make_pose_from_quaternion(position, xyzw)


def validate_pose_matrix(pose: Float64Array) -> Float64Array:
    """Return `pose` [4, 4] if it is a rigid transform; otherwise raise `PoseError`."""
    rotation = pose[:3, :3]
    is_rigid = np.isfinite(pose).all() and np.allclose(
        rotation @ rotation.T, np.eye(3), atol=ORTHOGONALITY_TOLERANCE
    )
    if not is_rigid or np.linalg.det(rotation) < 0 or not np.allclose(pose[3], (0, 0, 0, 1)):
        raise PoseError("the pose is not a finite rotation and translation")
    return pose


def is_planar(pose: Float64Array) -> bool:
    """Whether `pose` [4, 4] has zero height, roll and pitch, like the poses of a 2D stack."""
    return bool(np.abs(pose[2, (0, 1, 3)]).max() < PLANAR_TOLERANCE and pose[2, 2] > 0)


class Restamper:
    """Converts stamps from a foreign clock to the simulator's, preserving their spacing."""

    def __init__(self) -> None:
        self.is_foreign_clock = False
        self._outlier_count = 0
        self._offset_ns = 0

    def convert_stamp(self, stamp_ns: int, now_ns: int) -> int:
        """Return `stamp_ns` on the clock that reads `now_ns`. An isolated outlier raises."""
        is_near = MIN_STAMP_OFFSET_NS <= stamp_ns - now_ns <= MAX_STAMP_OFFSET_NS
        self.is_foreign_clock = not is_near or stamp_ns == 0
        self._outlier_count = self._outlier_count + 1 if self.is_foreign_clock else 0
        if not self.is_foreign_clock:
            return stamp_ns
        if stamp_ns == 0:
            return now_ns
        if self._outlier_count < CLOCK_CHANGE_STAMP_COUNT:
            raise PoseError("the stamp is far from the clock")
        if not -MAX_DELAY_NS <= stamp_ns + self._offset_ns - now_ns <= 0:
            self._offset_ns = now_ns - stamp_ns
        return stamp_ns + self._offset_ns


class _FrameEdge(NamedTuple):
    """The transform from a frame to its parent."""

    parent: str
    parent_from_child: Float64Array
    is_static: bool


class FrameTree:
    """A TF tree that holds only the newest transform from each frame to its parent."""

    def __init__(self) -> None:
        self._edges: dict[str, _FrameEdge] = {}

    def set_transform(
        self, parent: str, child: str, parent_from_child: Float64Array, is_static: bool
    ) -> None:
        """Store `parent_from_child` [4, 4] as the edge from `child` to `parent`."""
        self._edges[child] = _FrameEdge(parent, parent_from_child, is_static)

    def _iterate_ancestry(self, frame_id: str, stop_at: str = "") -> Iterator[str]:
        """Yield `frame_id` and its ancestors, excluding the root and all from `stop_at` up."""
        for _ in self._edges:  # bounded, because a stack's tree may have a cycle
            if frame_id == stop_at or frame_id not in self._edges:
                return
            yield frame_id
            frame_id = self._edges[frame_id].parent

    def find_dynamic_frame(self, frame_id: str) -> str | None:
        """Return the nearest frame at or above `frame_id` whose transform is not static."""
        ancestry = self._iterate_ancestry(frame_id)
        return next((name for name in ancestry if not self._edges[name].is_static), None)

    def resolve_pose(self, frame_id: str, target: str) -> tuple[str, Float64Array]:
        """Return `target`, or else the root above `frame_id`, and that frame's pose in it."""
        pose, reference = np.eye(4), frame_id
        for name in self._iterate_ancestry(frame_id, target):
            reference, parent_from_child, _ = self._edges[name]
            pose = parent_from_child @ pose
        return reference, pose

    def find_relative_pose(self, frame_id: str, target: str) -> Float64Array | None:
        """Return the pose [4, 4] of `frame_id` in `target`, or None if they are not connected."""
        reference, reference_from_frame = self.resolve_pose(frame_id, target)
        root, root_from_target = self.resolve_pose(target, reference)
        return invert_pose(root_from_target) @ reference_from_frame if root == reference else None
