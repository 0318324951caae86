"""Bird's-eye images of sweeps, for previews and reports."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from aads_ros.arrays import Float64Array, FloatArray, RecordArray
from aads_ros.geometry import compute_box_corners, invert_pose
from aads_ros.tracks.table import compute_agent_poses

SUBPIXEL_BITS = 4
DARKEST_POINT_LEVEL = 80


class BirdsEyeImage:
    """A square image `rgb` of the sensor's surroundings, with its x axis pointing up."""

    def __init__(self, side_px: int, span_m: float, ahead_m: float) -> None:
        """Cover `span_m` with `side_px` pixels; the top edge is `ahead_m` ahead of the sensor."""
        self.rgb = np.zeros((side_px, side_px, 3), np.uint8)
        self._corner_m, self._pixels_per_m = (span_m / 2, ahead_m), side_px / span_m

    def project_points(self, xyz: FloatArray) -> Float64Array:
        """Return column and row [..., 2] of the points `xyz` [..., 3] in the sensor's frame."""
        return np.asarray((self._corner_m - xyz[..., [1, 0]]) * self._pixels_per_m)

    def draw_points(self, xyz: FloatArray, colors: ArrayLike) -> None:
        """Draw the points `xyz` [N, 3] in `colors`: one for all, or one each."""
        pixels = self.project_points(xyz)
        is_inside = ((pixels >= 0) & (pixels < len(self.rgb))).all(axis=1)
        columns, rows = pixels[is_inside].astype(int).T
        self.rgb[rows, columns] = np.broadcast_to(colors, (len(xyz), 3))[is_inside]

    def draw_returns(self, xyz: FloatArray, intensity: FloatArray) -> None:
        """Draw the points `xyz` [N, 3] in grey levels that rise with `intensity` [N]."""
        brightness = np.sqrt(intensity.clip(0, 1))[:, None]
        self.draw_points(xyz, DARKEST_POINT_LEVEL + (255 - DARKEST_POINT_LEVEL) * brightness)

    def draw_boxes(
        self, agents: RecordArray, map_from_sensor: Float64Array, colors: Sequence[Sequence[int]]
    ) -> None:
        """Draw the footprint of each of `agents` in its one of `colors`."""
        sensor_from_agent = invert_pose(map_from_sensor) @ compute_agent_poses(agents)
        corners = compute_box_corners(sensor_from_agent, agents["size"])
        polygons = self.project_points(corners[:, :4]) * (1 << SUBPIXEL_BITS)
        for polygon, color in zip(polygons.astype(np.int32, "C"), colors, strict=True):
            cv2.polylines(self.rgb, [polygon], True, color, 1, cv2.LINE_AA, SUBPIXEL_BITS)
