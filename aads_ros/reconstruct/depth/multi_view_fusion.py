"""Multi-view consistency: voting on, averaging and carving depth maps."""

from collections.abc import Iterable

import cv2
import numpy as np

from aads_ros.arrays import Float32Array, Int32Array, IntArray, Scalar
from aads_ros.kernels import DisjointKernel2D, Kernel2D, atomic_max
from aads_ros.reconstruct.common.views import View, warp_pixels
from aads_ros.reconstruct.depth.discontinuities import EDGE_WINDOW, is_behind
from aads_ros.reconstruct.depth.filters import is_consistent

f32 = np.float32
UNKNOWN = f32(-1)
TOLERANCE = f32(0.05)  # another frame's depth is averaged in if it is this close
MIN_FREE_SPACE_VOTES = 3  # source views that must see through a pixel to carve it


@Kernel2D
def _scatter_nearest(
    row: int, column: int, warped: Float32Array, width: int, nearest: Int32Array
) -> None:
    """Splat one pixel of `warped` [3, H, W] into the flat z-buffer `nearest`, as float bits."""
    u, v, inverse_depth_value = (
        warped[0, row, column] + 0.5,
        warped[1, row, column] + 0.5,
        warped[2, row, column],
    )
    if inverse_depth_value >= 0 and 0 <= u < width and 0 <= v < len(nearest) // width:
        atomic_max(nearest, int(v) * width + int(u), np.float32(inverse_depth_value).view(np.int32))


def reproject_depth(view: View, source_view: View, inverse_depth: Float32Array) -> Float32Array:
    """Forward-warp the `inverse_depth` of `source_view` into `view`; negative where unknown."""
    nearest = np.full((view.lens.height, view.lens.width), UNKNOWN)
    warped = warp_pixels(source_view, view, inverse_depth)
    _scatter_nearest(inverse_depth.shape, warped, view.lens.width, nearest.ravel().view(np.int32))
    closed = cv2.morphologyEx(nearest, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
    return np.where((nearest >= 0) & is_consistent(nearest, closed), nearest, closed)


def vote_on_depth(
    current: Float32Array, source_maps: list[Float32Array]
) -> tuple[Float32Array, IntArray]:
    """The depth that most of `current` and `source_maps` agree on, and its vote count [H, W]."""
    maps = [current, *source_maps]
    best, max_votes = current, np.zeros(current.shape, np.float32)
    for index, candidate in enumerate(maps):
        agreeing = [
            (source_view >= 0) & is_consistent(source_view, candidate) for source_view in maps
        ]
        votes = np.sum(agreeing, axis=0, dtype=np.float32) + (1.5 if index == 0 else 0)
        best = np.where(votes > max_votes, candidate, best)
        max_votes = np.maximum(votes, max_votes)
    return best, np.sum(
        [(source_view >= 0) & is_consistent(source_view, best) for source_view in maps], axis=0
    )


@DisjointKernel2D
def _accumulate_source_view(
    row: int,
    column: int,
    depth: Float32Array,
    expected: Float32Array,
    source_depth_map: Float32Array,
    backward_offset_m: Scalar,
    sums: Float32Array,
) -> None:
    """Add one source view to `sums`: weight, weighted depth change, and free-space votes.

    `expected` is `depth` as that view would measure it, and `source_depth_map` what it did measure.
    It is `backward_offset_m` behind; a nearer view has more weight.
    """
    current, expected_depth, source_depth = (
        depth[row, column],
        expected[row, column],
        source_depth_map[row, column],
    )
    farther = (current + f32(1e-6)) / (expected_depth + f32(1e-6))
    change = (
        source_depth
        * (farther - backward_offset_m * current)
        / (f32(1) - source_depth * backward_offset_m)
        - current
    )
    residual = change / (TOLERANCE * current + f32(0.001))
    is_valid = (source_depth >= 0) & (expected_depth >= 0)
    agreeing = is_valid & (abs(residual) < 1)
    weight = (f32(1) - residual * residual) / (farther * farther + f32(0.1))
    sums[0, row, column] += weight if agreeing else f32(0)
    sums[1, row, column] += weight * change if agreeing else f32(0)
    sums[2, row, column] += f32(is_valid & is_behind(source_depth, expected_depth))


def fuse_depth_maps(
    view: View, inverse_depth: Float32Array, sources: Iterable[tuple[View, Float32Array]]
) -> Float32Array:
    """Average `inverse_depth` with the consistent `sources`, and carve rims they see through."""
    sums = np.zeros((3, *inverse_depth.shape), np.float32)
    for source_view, source_depth in sources:
        u, v, expected = warp_pixels(view, source_view, inverse_depth)
        source_depth_map = cv2.remap(source_depth, u, v, cv2.INTER_LINEAR, borderValue=-100)
        _accumulate_source_view(
            source_depth_map.shape,
            inverse_depth,
            expected,
            source_depth_map,
            view.compute_warp_matrix(source_view)[2, 3],
            sums,
        )
    averaged = inverse_depth + sums[1] / (sums[0] + 1)
    far = cv2.erode(averaged, EDGE_WINDOW)
    return np.where((sums[2] >= MIN_FREE_SPACE_VOTES) & is_behind(far, averaged), far, averaged)
