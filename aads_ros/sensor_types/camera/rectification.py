"""Undistorts images, and recognizes rectified stereo pairs."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from aads_ros.arrays import Float32Array
from aads_ros.geometry import get_rotation, invert_pose
from aads_ros.sensors.lens import PINHOLE, Lens
from aads_ros.sensors.rig import Camera, Rig

CACHED_LENS_COUNT = 16
# Tolerances of a rectified pair, which allow for the calibration that a build has refined.
MAX_PAIR_ROTATION_RAD = np.radians(0.5)
MAX_PAIR_OFF_AXIS_FRACTION = 0.05  # of the baseline
MAX_PAIR_INTRINSICS_FRACTION = 0.005  # of the focal length


@lru_cache(CACHED_LENS_COUNT)
def _compute_rectification_map(lens: Lens) -> Float32Array:
    """Return the pixel [H, W, 2] in the image of `lens` of each pixel of its pinhole equivalent."""
    rows, columns = np.indices((lens.height, lens.width)).reshape(2, -1)
    rays = np.c_[(columns - lens.cx) / lens.fx, (rows - lens.cy) / lens.fy, np.ones(len(rows))]
    return np.nan_to_num(lens.project_points(rays), nan=-1).reshape(lens.height, lens.width, 2)


def rectify_image(image: NDArray[np.uint8], lens: Lens) -> NDArray[np.uint8]:
    """Remove the distortion of `lens` from `image` [H, W, 3], keeping the camera matrix."""
    if lens.optics.kind == PINHOLE:
        return image
    pixels = _compute_rectification_map(lens)
    return np.asarray(cv2.remap(image, pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR), np.uint8)


def _measure_baseline_m(left: Camera, right: Camera) -> float:
    """Return how far `right` is to the right of `left` if they are a rectified pair, or else 0."""
    left_from_right = invert_pose(left.base_from_sensor) @ right.base_from_sensor
    baseline_m, *off_axis_m = left_from_right[:3, 3]
    intrinsics_error_px = np.abs(left.lens.camera_matrix - right.lens.camera_matrix).max()
    is_pair = (
        (left.lens.width, left.lens.height) == (right.lens.width, right.lens.height)
        and intrinsics_error_px < MAX_PAIR_INTRINSICS_FRACTION * left.lens.fx
        and np.hypot(*off_axis_m) < MAX_PAIR_OFF_AXIS_FRACTION * baseline_m
        and get_rotation(left_from_right).magnitude() < MAX_PAIR_ROTATION_RAD
    )
    return float(baseline_m) if is_pair else 0.0


@lru_cache(CACHED_LENS_COUNT)
def _find_baseline_m(camera: Camera, cameras: tuple[Camera, ...]) -> float:
    """Return the distance from the leftmost of `cameras` that forms a pair with `camera`, or 0."""
    return max((_measure_baseline_m(other, camera) for other in cameras), default=0.0)


def find_stereo_baseline_m(camera: Camera, rig: Rig) -> float:
    """Return the baseline of `camera` if it is the right one of a rectified pair in `rig`, or 0."""
    return _find_baseline_m(camera, rig.cameras)
