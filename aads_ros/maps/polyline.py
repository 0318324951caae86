"""Polylines [N, 2 or 3], with lengths and headings measured in the xy plane."""

from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import cKDTree

from aads_ros.arrays import BoolArray, Float64Array, FloatArray
from aads_ros.geometry import Trajectory, get_yaw

GAUSSIAN_TRUNCATION_SIGMAS = 4
SIMPLIFICATION_TOLERANCE_M = 0.01
MAX_POINT_STRIDE = 8  # points; keeps heights true along straight bounds


def compute_arc_lengths(points: FloatArray) -> Float64Array:
    """Compute the arc length [N] in meters from the first of `points` to each."""
    return np.concatenate([[0.0], np.cumsum(np.hypot(*np.diff(points[:, :2], axis=0).T))])


def interpolate_columns(query: ArrayLike, knots: FloatArray, values: FloatArray) -> Float64Array:
    """Interpolate `values` [N, M], given at increasing `knots` [N], linearly at `query` [...]."""
    return np.stack([np.interp(np.asarray(query), knots, column) for column in values.T], axis=-1)


def resample_by_count(points: FloatArray, count: int) -> Float64Array:
    """Resample `points` to `count` points at equal arc lengths, keeping both ends."""
    along_m = compute_arc_lengths(points)
    return interpolate_columns(np.linspace(0.0, along_m[-1], count), along_m, points)


def resample_by_spacing(points: FloatArray, step_m: float) -> Float64Array:
    """Resample `points` at equal arc lengths of at most `step_m`, keeping both ends."""
    segment_count = max(int(np.ceil(compute_arc_lengths(points)[-1] / step_m)), 1)
    return resample_by_count(points, segment_count + 1)


def simplify_polyline(polyline: Float64Array) -> Float64Array:
    """Simplify `polyline` [N, 3] by Douglas-Peucker, keeping every `MAX_POINT_STRIDE`th point."""
    local_xy = (polyline[:, :2] - polyline[0, :2]).astype(np.float32)
    corners = cv2.approxPolyDP(local_xy[:, None], SIMPLIFICATION_TOLERANCE_M, False)
    keep = (local_xy == corners).all(axis=2).any(axis=0)
    keep[::MAX_POINT_STRIDE] = keep[-1] = True
    return np.asarray(polyline[keep])


def smooth_rows(values: FloatArray, sigma: float) -> Float64Array:
    """Filter `values` [N, ...] with a Gaussian of `sigma` rows.

    Odd reflection at the ends preserves both end values and linear trends.
    """
    padding = int(GAUSSIAN_TRUNCATION_SIGMAS * sigma) + 1
    pad_widths = [(padding, padding)] + [(0, 0)] * (values.ndim - 1)
    padded = np.pad(values, pad_widths, "reflect", reflect_type="odd")
    return np.asarray(gaussian_filter1d(padded, sigma, axis=0)[padding:-padding])


def find_runs(mask: BoolArray) -> list[slice]:
    """Find the maximal runs of true values in `mask` [N]."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return [slice(start, end) for start, end in edges.reshape(-1, 2)]


def compute_headings(points: FloatArray) -> Float64Array:
    """Compute the unwrapped tangent direction [N] in radians at each of `points`."""
    tangents = np.gradient(points[:, :2], axis=0)
    return np.unwrap(np.arctan2(tangents[:, 1], tangents[:, 0]))


def make_forward_vectors(yaw_rad: ArrayLike) -> Float64Array:
    """Build unit vectors [..., 2] along the headings `yaw_rad` [...]."""
    return np.stack([np.cos(yaw_rad), np.sin(yaw_rad)], axis=-1)


def make_left_vectors(yaw_rad: ArrayLike) -> Float64Array:
    """Build unit vectors [..., 2] 90° anticlockwise from the headings `yaw_rad` [...]."""
    return np.stack([-np.sin(yaw_rad), np.cos(yaw_rad)], axis=-1)


class FrenetFrame:
    """Arc length and left offset relative to a polyline, extrapolated straight past its ends."""

    def __init__(self, points: Float64Array, yaw_rad: Float64Array | None = None) -> None:
        """Use `points` [N, 2 or 3] with headings `yaw_rad` [N], by default their tangents."""
        self.points = points
        self.along_m = compute_arc_lengths(points)
        self.yaw_rad = compute_headings(points) if yaw_rad is None else np.unwrap(yaw_rad)
        self.length_m = float(self.along_m[-1])

    @classmethod
    def from_trajectory(cls, path: Trajectory, step_m: float = 0.25) -> Self:
        """Build the frame of the poses of `path` that advance by `step_m` or more.

        That omits stops, and the stretches driven in reverse.
        """
        positions, yaw_rad = path.poses[:, :3, 3], get_yaw(path.poses)
        kept = [0]
        for index in range(1, len(positions)):
            displacement = (positions[index] - positions[kept[-1]])[:2]
            if displacement @ make_forward_vectors(yaw_rad[index]) >= step_m:
                kept.append(index)
        return cls(positions[kept], yaw_rad[kept])

    @cached_property
    def _point_tree(self) -> cKDTree:
        """The k-d tree of `points` in the xy plane."""
        return cKDTree(self.points[:, :2])

    def interpolate_yaw(self, along_m: ArrayLike) -> Float64Array:
        """Interpolate the heading in radians at the arc lengths `along_m` [...]."""
        return np.asarray(np.interp(np.asarray(along_m), self.along_m, self.yaw_rad))

    def to_cartesian(self, along_m: ArrayLike, left_m: ArrayLike = 0.0) -> Float64Array:
        """Convert `along_m` and `left_m` [...] to points [..., 2 or 3] at the polyline's height."""
        along, left = np.broadcast_arrays(np.asarray(along_m, float), left_m)
        points = interpolate_columns(along, self.along_m, self.points)
        yaw_rad = self.interpolate_yaw(along)
        overshoot_m = along - np.clip(along, 0.0, self.length_m)
        forward_offset = overshoot_m[..., None] * make_forward_vectors(yaw_rad)
        points[..., :2] += forward_offset + left[..., None] * make_left_vectors(yaw_rad)
        return points

    def to_frenet(self, xy: FloatArray) -> tuple[Float64Array, Float64Array]:
        """Convert `xy` [..., 2] to arc length and left offset [...], from the nearest vertex."""
        nearest = self._point_tree.query(xy)[1]
        offset, yaw_rad = xy - self.points[nearest, :2], self.yaw_rad[nearest]
        along_m = self.along_m[nearest] + (offset * make_forward_vectors(yaw_rad)).sum(axis=-1)
        return along_m, (offset * make_left_vectors(yaw_rad)).sum(axis=-1)
