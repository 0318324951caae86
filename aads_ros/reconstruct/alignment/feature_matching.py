"""Points that two key images share, each with the LiDAR's surface there if it has one."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import KDTree

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    RecordArray,
    UInt8Array,
)
from aads_ros.camera.poisson import complete_field
from aads_ros.geometry import invert_pose, transform_points
from aads_ros.reconstruct.common.views import View, splat_inverse_depth, warp_pixels

CELL_COUNT, MIN_CELL_PX = 1200, 6
CORNER_BLOCK_PX = 5
MIN_CORNER_RESPONSE = 1e-4  # of `cv2.cornerMinEigenVal`: a gradient of about 1.3 levels a pixel
WINDOW_PX = (16, 12)  # OpenCV tracks eight columns at a time, and any that are left one by one
PYRAMID_LEVELS = 3
MAX_ROUND_TRIP_ERROR_PX = 0.3
COARSE_FOCAL_LENGTH_PX = 90  # of the depth map that predicts where corners move
# A corner lies on a LiDAR plane if this many surfels around it agree on one.
PLANE_SURFEL_COUNT = 4
MAX_PLANE_THICKNESS_M, MAX_SURFEL_DISTANCE_M = 0.1, 0.3
MIN_PLANE_DISTANCE_M = 0.5  # from the camera; a nearer plane is seen edge-on
MIN_SURFEL_DEPTH_M = 1.0


class Matches(NamedTuple):
    """Corners of one image, found again in another."""

    rays: Float64Array  # [N, 3] in the source's optical frame, with z = 1
    target_rays: Float64Array  # [N, 3] likewise in the target's
    planes: Float64Array  # [N, 3] in the source's frame; inverse depth = plane . ray
    is_measured: BoolArray  # [N] whether the LiDAR gave the plane; if not it is a guess


def _detect_corners(gray: UInt8Array) -> Float32Array:
    """The strongest Shi-Tomasi corner [N, 2] in each of about `CELL_COUNT` cells of `gray`.

    The grid keeps foliage from taking all corners, and leaves some to the road.
    """
    cell_px = max(round(np.sqrt(gray.size / CELL_COUNT)), MIN_CELL_PX)
    row_count, column_count = (side // cell_px for side in gray.shape)
    response = cv2.cornerMinEigenVal(gray, CORNER_BLOCK_PX)
    cells = response[: row_count * cell_px, : column_count * cell_px]
    cells = cells.reshape(row_count, cell_px, column_count, cell_px).swapaxes(1, 2)
    cells = cells.reshape(row_count, column_count, cell_px**2)
    rows, columns = np.nonzero(cells.max(axis=2) > MIN_CORNER_RESPONSE)
    offsets = np.divmod(cells.argmax(axis=2)[rows, columns], cell_px)
    return np.column_stack([columns * cell_px + offsets[1], rows * cell_px + offsets[0]]).astype(
        np.float32
    )


def _unproject_pixels(view: View, pixels: FloatArray) -> Float64Array:
    """The rays [N, 3] with z = 1 through `pixels` [N, 2] of `view`."""
    return np.asarray(np.insert(pixels, 2, 1, axis=1) @ np.linalg.inv(view.lens.camera_matrix).T)


def _find_planes(
    view: View, corners: FloatArray, surfels: RecordArray, map_from_lidar: Float64Array
) -> Float64Array:
    """The plane [N, 3] of the `surfels` at each of `corners` [N, 2]; NaN if they are not flat."""
    optical_from_lidar = invert_pose(view.map_from_optical) @ map_from_lidar
    points = transform_points(optical_from_lidar, surfels["xyz"])
    is_ahead = points[:, 2] > MIN_SURFEL_DEPTH_M
    surfels, points = (rows.compress(is_ahead, axis=0) for rows in (surfels, points))
    if len(points) < PLANE_SURFEL_COUNT:
        return np.full((len(corners), 3), np.nan)
    tree = KDTree(
        view.project_points(np.eye(4), points, MIN_SURFEL_DEPTH_M / 2)[0], balanced_tree=False
    )
    distances_px, neighbors = tree.query(corners, PLANE_SURFEL_COUNT)
    nearest = neighbors[:, 0]
    normals = surfels["normal"][nearest] @ optical_from_lidar[:3, :3].T
    offsets_m = (points[neighbors] * normals[:, None]).sum(axis=2)
    is_valid = surfels["flat"][nearest] & (np.ptp(offsets_m, axis=1) < MAX_PLANE_THICKNESS_M)
    is_valid &= distances_px[:, 0] * points[nearest, 2] / view.lens.fx < MAX_SURFEL_DISTANCE_M
    is_valid &= np.abs(offsets_m[:, 0]) > MIN_PLANE_DISTANCE_M
    return np.asarray(normals / np.where(is_valid, offsets_m[:, 0], np.nan)[:, None])


class CornerTracker:
    """The corners of the image `gray` of `view`, with depth from the LiDAR's `surfels`."""

    def __init__(
        self, view: View, gray: UInt8Array, surfels: RecordArray, map_from_lidar: Float64Array
    ) -> None:
        self._view, self._gray = view, gray
        self._pixels = _detect_corners(gray)
        coarse_view = view.downscale(view.lens.fx / COARSE_FOCAL_LENGTH_PX)
        sparse = splat_inverse_depth(surfels["xyz"], map_from_lidar, coarse_view)
        coarse = cv2.blur(complete_field(sparse, sparse > 0), (3, 3))
        self._inverse_depth = cv2.resize(coarse, gray.shape[::-1])
        self._rays = _unproject_pixels(view, self._pixels)
        self._planes = _find_planes(view, self._pixels, surfels, map_from_lidar)
        self._is_measured = np.isfinite(self._planes[:, 0])
        columns, rows = self._pixels.astype(int).T
        guesses = self._inverse_depth[rows, columns, None] * (0, 0, 1)
        self._planes[~self._is_measured] = guesses[~self._is_measured]

    def track_corners(self, target: View, gray: UInt8Array) -> Matches:
        """Find the corners in the image `gray` of `target`, by Lucas-Kanade tracking.

        That image is first warped onto this one, so that a change of scale biases no match.
        """
        columns, rows, _ = warp_pixels(self._view, target, self._inverse_depth)
        is_inside = (columns > 0) & (columns < gray.shape[1] - 1)
        is_inside &= (rows > 0) & (rows < gray.shape[0] - 1)
        mask = is_inside.view(np.uint8)
        interior = cv2.erode(mask, np.ones(np.add(WINDOW_PX[::-1], 3), np.uint8))
        indices = np.flatnonzero(interior[tuple(self._pixels.astype(int).T[::-1])])
        pixels = corners = self._pixels[indices]
        if len(indices):
            warped = cv2.remap(gray, columns, rows, cv2.INTER_LINEAR)
            gain = (cv2.mean(self._gray, mask)[0] + 1e-3) / (cv2.mean(warped, mask)[0] + 1e-3)
            warped = cv2.copyTo(cv2.convertScaleAbs(warped, alpha=gain), mask, self._gray.copy())
            options = {"winSize": WINDOW_PX, "maxLevel": PYRAMID_LEVELS}
            tracked, status, _ = cv2.calcOpticalFlowPyrLK(
                self._gray, warped, corners, None, **options
            )
            returned, _, _ = cv2.calcOpticalFlowPyrLK(warped, self._gray, tracked, None, **options)
            u, v, interior_weight = (
                cv2.remap(values, tracked[None], None, cv2.INTER_LINEAR)[0]
                for values in (columns, rows, interior.astype(np.float32))
            )
            is_valid = (status[:, 0] == 1) & np.isclose(interior_weight, 1)
            is_valid &= np.linalg.norm(returned - corners, axis=1) < MAX_ROUND_TRIP_ERROR_PX
            indices, pixels = indices[is_valid], np.column_stack([u, v])[is_valid]
        return Matches(
            rays=self._rays[indices],
            target_rays=_unproject_pixels(target, pixels),
            planes=self._planes[indices],
            is_measured=self._is_measured[indices],
        )
