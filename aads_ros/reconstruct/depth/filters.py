"""Filters on inverse depth, in which a plane in the street is a plane in the image."""

import cv2
import numpy as np

from aads_ros.arrays import BoolArray, Float32Array, FloatArray, UInt8Array
from aads_ros.kernels import Kernel2D


def is_consistent(a: FloatArray, b: FloatArray) -> BoolArray:
    """Where the inverse depths `a` and `b` are close enough to be one surface."""
    return np.asarray(np.abs(a - b) < 0.06 * b + 0.003)


@Kernel2D
def _keep_median_point(row: int, column: int, sparse: Float32Array, median: Float32Array) -> None:
    """Copy a point of `sparse` to `median` if it is near the median of its neighbors, else 0."""
    rows, columns = sparse.shape
    top, bottom = max(row - 1, 0), min(row + 2, rows)
    left, right = max(column - 2, 0), min(column + 3, columns)
    current, nearer, farther, similar_count = sparse[row, column], 0, 0, 0
    for y in range(top, bottom if current > 0 else top):
        for x in range(left, right):
            value = sparse[y, x]
            nearer += value > current * 1.1 + 0.003
            farther += 0 < value < current * 0.9 - 0.003
            similar_count += value > 0
    similar_count -= nearer + farther
    median[row, column] = current if nearer < similar_count and farther <= 3 * similar_count else 0


def remove_outliers(sparse: Float32Array) -> Float32Array:
    """Drop points of `sparse` that are off their neighbors' median, or behind nearer ones.

    A point in front of the median has more tolerance, so that poles and branches stay.
    """
    pruned = np.empty_like(sparse)
    _keep_median_point(sparse.shape, sparse, pruned)
    closed = cv2.morphologyEx(pruned, cv2.MORPH_CLOSE, np.ones((5, 3), np.uint8))
    return np.where(is_consistent(pruned, closed), pruned, np.float32(0))


class GuidedFilter:
    """Smooths within the regions of a grey image, and not across its edges (He et al. 2010)."""

    def __init__(self, gray: UInt8Array, radius: int, contrast: float) -> None:
        """Guide by `gray` [H, W] in windows of `radius` pixels; edges exceed `contrast` levels."""
        self._size = (2 * radius + 1,) * 2
        self._guide = gray.astype(np.float32)
        self._mean = cv2.blur(self._guide, self._size)
        variance = cv2.blur(self._guide**2, self._size) - self._mean**2
        self._scale = 1 / (variance + np.float32(contrast**2))

    def __call__(self, values: Float32Array) -> Float32Array:
        """Filter `values` [H, W]."""
        mean = cv2.blur(values, self._size)
        slope = (cv2.blur(values * self._guide, self._size) - mean * self._mean) * self._scale
        offset = cv2.blur(mean - slope * self._mean, self._size)
        return np.asarray(cv2.blur(slope, self._size) * self._guide + offset)


def blur_masked(
    values: Float32Array | BoolArray, mask: BoolArray, size: tuple[int, int]
) -> Float32Array:
    """The mean of `values` within `mask`, over a window of `size` around each pixel."""
    weight = mask.astype(np.float32)
    return np.asarray(cv2.blur(values * weight, size) / (cv2.blur(weight, size) + np.float32(1e-9)))
