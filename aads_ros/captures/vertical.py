"""Find which way is up in a vehicle's frame, from the ground that its LiDARs see."""

from collections.abc import Sequence

import numpy as np

from aads_ros.arrays import Float64Array, FloatArray

RANGE_M = (2.5, 25.0)  # from the vehicle's origin
VOXEL_M = 0.5
POINT_COUNT, PLANE_COUNT = 2000, 600
SLAB_HALF_WIDTH_M = 0.2
HEIGHT_RANGE_M = (-0.5, 5.0)  # of the vehicle's origin above the ground
MAX_FRACTION_BELOW = 0.2
# The fraction of all points by which the ground's slab exceeds the slab above it.
MIN_EXPECTED_SUPPORT, MIN_UNEXPECTED_SUPPORT = 0.04, 0.1
OPPOSITE_WEIGHT = 0.4  # so that a ceiling does not overrule the floor
SAME_DIRECTION_COSINE = np.cos(np.radians(20))
MAX_TRAVEL_COSINE = 0.3  # between the ground's normal and the direction of travel


def _select_points(xyz: FloatArray, rng: np.random.Generator) -> Float64Array:
    """Select up to `POINT_COUNT` of `xyz` [N, 3] within `RANGE_M`, at most one in each voxel."""
    range_m = np.linalg.norm(xyz, axis=1)
    near = xyz[(range_m > RANGE_M[0]) & (range_m < RANGE_M[1])].astype(float)
    side = 2 * RANGE_M[1] / VOXEL_M + 2
    keys = np.floor(near / VOXEL_M) @ (1, side, side**2)
    return near[rng.permutation(np.unique(keys, return_index=True)[1])[:POINT_COUNT]]


def _score_planes(xyz: Float64Array, normals: Float64Array, anchors: Float64Array) -> Float64Array:
    """Score [K] as the ground under `xyz` [N, 3] the planes of `normals` and `anchors` [K, 3]."""
    origin_height_m = -np.einsum("ki,ki->k", normals, anchors)
    heights_m = (normals @ xyz.T + origin_height_m[:, None]).astype(np.float32)
    below, up_to_top, up_to_next = (
        (heights_m < level * SLAB_HALF_WIDTH_M).mean(axis=1) for level in (-1, 1, 3)
    )
    is_plausible = (origin_height_m > HEIGHT_RANGE_M[0]) & (origin_height_m < HEIGHT_RANGE_M[1])
    support = (up_to_top - below) - (up_to_next - up_to_top)
    return np.where(is_plausible & (below < MAX_FRACTION_BELOW), support, 0.0)


def estimate_up(
    xyz: FloatArray, expected: Sequence[Float64Array], travel: Float64Array
) -> Float64Array:
    """Return the up direction [3] for the points `xyz` [N, 3] around a vehicle, by RANSAC.

    It is the best supported of the `expected` unit vectors and their opposites, else any
    ground's normal, else the first of `expected`. `travel` [3] is a unit vector, or zero.
    """
    rng = np.random.default_rng(0)
    if len(points := _select_points(xyz, rng)) < 3:
        return expected[0]
    a, b, c = points[rng.integers(len(points), size=(3, PLANE_COUNT))]
    normals = np.cross(b - a, c - a)
    normals[~normals.any(axis=1)] = expected[0]  # of collinear points
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    normals[: PLANE_COUNT // 4] = np.resize(expected, (PLANE_COUNT // 4, 3))
    normals, anchors = np.concatenate([normals, -normals]), np.concatenate([a, a])
    scores = _score_planes(points, normals, anchors) * (
        np.abs(normals @ travel) < MAX_TRAVEL_COSINE
    )
    directions = np.concatenate([expected, np.negative(expected)])
    support = (scores * (directions @ normals.T > SAME_DIRECTION_COSINE)).max(axis=1)
    opposite = support[len(expected) :]
    opposite *= (opposite > MIN_UNEXPECTED_SUPPORT) * OPPOSITE_WEIGHT
    if (best := support.argmax()) >= len(expected) or support[best] > MIN_EXPECTED_SUPPORT:
        return np.asarray(directions[best])
    if scores.max() < MIN_UNEXPECTED_SUPPORT:
        return expected[0]
    normal, anchor = normals[scores.argmax()], anchors[scores.argmax()]
    inliers = points[np.abs((points - anchor) @ normal) < SLAB_HALF_WIDTH_M]
    fitted = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
    return np.asarray(fitted * np.sign(fitted @ normal))
