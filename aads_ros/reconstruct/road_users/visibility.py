"""Visibility-based motion detection: a point inside another sweep's free space has moved."""

import math
from dataclasses import dataclass

import numpy as np

from aads_ros.arrays import Float32Array, Float64Array, FloatArray, Int32Array, UInt16Array
from aads_ros.captures.model import Sweep
from aads_ros.geometry import SECOND_NS, invert_pose, transform_points
from aads_ros.kernels import compiled, inline
from aads_ros.reconstruct.road_users.posed_sweep import PosedSweep

COLUMN_COUNT = 1440
ROW_COUNT = 320
ROW_TANGENT = np.float32(0.0035)  # 0.2 degrees at the horizon
HORIZON_ROW = np.float32(200)
MAX_BEAM_GAP_ROWS = 13  # beams further apart say nothing about the space between them
MAX_FIRING_GAP = 5  # columns
CLEARANCE_M = 0.3
CLEARANCE_PER_M = 0.01
POSE_ERROR_M = 0.08  # rays this far beside a point must pass it too
MAX_FREE_RANGE_M = 600  # fits uint16 centimetres
MAX_POSE_ERROR_CELLS = 12


@inline
def _project_point(x: np.float32, y: np.float32, z: np.float32) -> tuple[int, int, float]:
    """Return the range image row, column and horizontal range of the point `x`, `y`, `z`."""
    distance = math.sqrt(x * x + y * y + np.float32(1e-9))
    column = (
        int((math.atan2(y, x) * np.float32(0.5 / math.pi) + np.float32(1)) * COLUMN_COUNT)
        % COLUMN_COUNT
    )
    return int(z / distance / ROW_TANGENT + HORIZON_ROW), column, distance


@compiled
def _rasterize_free_space(
    rays: Float32Array, time_s: Float32Array, radius_columns: int
) -> tuple[UInt16Array, Float32Array]:
    """Rasterise the returns `rays` [N, 3], measured at `time_s`, into a range image of free space.

    Returns the nearest range in cm within `radius_columns` and the adjacent beams (0: unknown), and
    each column's time (NaN: no returns).
    """
    nearest = np.full((COLUMN_COUNT, ROW_COUNT), np.inf, np.float32)
    column_time_s = np.full(COLUMN_COUNT, np.nan, np.float32)
    for index in range(len(rays)):
        row, column, distance = _project_point(rays[index, 0], rays[index, 1], rays[index, 2])
        if 0 <= row < ROW_COUNT:
            column_time_s[column] = time_s[index]
            for neighbor in range(column - radius_columns, column + radius_columns + 1):
                nearest[neighbor % COLUMN_COUNT, row] = min(
                    nearest[neighbor % COLUMN_COUNT, row], distance
                )
    free_cm = np.zeros((COLUMN_COUNT, ROW_COUNT), np.uint16)
    for column in range(COLUMN_COUNT):
        previous_row = -ROW_COUNT
        for row in range(ROW_COUNT):
            if nearest[column, row] < np.inf:
                if row - previous_row <= MAX_BEAM_GAP_ROWS:
                    pair_cm = np.uint16(
                        min(nearest[column, row], nearest[column, previous_row], MAX_FREE_RANGE_M)
                        * 100
                    )
                    if (
                        free_cm[column, previous_row] > pair_cm
                        or free_cm[column, previous_row] == 0
                    ):
                        free_cm[column, previous_row] = pair_cm
                    for between in range(previous_row + 1, row + 1):
                        free_cm[column, between] = pair_cm
                previous_row = row
    return free_cm, column_time_s


@compiled
def _count_votes(
    points: Float32Array,
    free_cm: UInt16Array,
    origins: Float32Array,
    free_votes: Int32Array,
    occupied_votes: Int32Array,
) -> None:
    """Increment `free_votes` where rays passed `points` [N, 3], `occupied_votes` where they hit.

    `points` are in the sensor frame; `free_cm` and `origins` are those of a `VisibilityMap`.
    """
    for index in range(len(points)):
        x, y, z = points[index, 0], points[index, 1], points[index, 2]
        origin = origins[_project_point(x, y, z)[1]]
        row, column, distance = _project_point(x - origin[0], y - origin[1], z - origin[2])
        if 0 <= row < ROW_COUNT and free_cm[column, row] > 0:
            beyond = free_cm[column, row] * 0.01 - distance
            clearance = CLEARANCE_M + CLEARANCE_PER_M * distance
            occupied_votes[index] += abs(beyond) <= clearance
            if beyond > clearance:
                radius_cells = min(
                    int(POSE_ERROR_M / distance * (COLUMN_COUNT / (2 * math.pi))),
                    MAX_POSE_ERROR_CELLS,
                )
                for neighbor in range(column - radius_cells, column + radius_cells + 1):
                    for neighbor_row in (
                        max(row - radius_cells, 0),
                        row,
                        min(row + radius_cells, ROW_COUNT - 1),
                    ):
                        free = free_cm[neighbor % COLUMN_COUNT, neighbor_row]
                        if free > 0:
                            beyond = min(beyond, free * 0.01 - distance)
                free_votes[index] += beyond > CLEARANCE_M / 2


def _estimate_firing_gap(sweep: Sweep) -> int:
    """Return the number of range image columns between consecutive firings of `sweep`."""
    if sweep.ring is None or len(sweep.ring) < 2:
        return 1
    x, y = sweep.xyz[sweep.ring == np.bincount(sweep.ring).argmax(), :2].T
    gaps = np.diff(np.sort(np.arctan2(y, x))) * COLUMN_COUNT / (2 * np.pi)
    return int(np.clip(np.ceil(np.median(gaps)), 1, MAX_FIRING_GAP)) if len(gaps) else 1


@dataclass(frozen=True)
class VisibilityMap:
    """The free space of one sweep, as a range image."""

    sensor_from_map: Float64Array
    free_cm: UInt16Array  # [COLUMN_COUNT, ROW_COUNT]
    origins: Float32Array  # [COLUMN_COUNT, 3]: the sensor's position when it fired each column

    @classmethod
    def from_sweep(cls, posed_sweep: PosedSweep) -> "VisibilityMap":
        """Build the map of `posed_sweep`, allowing for the sensor's motion during it."""
        span_s = max(float(posed_sweep.sweep.time_s.max(initial=0)), 1e-3)
        start, end = posed_sweep.path.interpolate_pose(
            posed_sweep.stamp_ns + np.array([0, round(span_s * SECOND_NS)])
        )
        velocity = (transform_points(invert_pose(start), end[None, :3, 3]) / span_s).astype(
            np.float32
        )
        time_s = posed_sweep.sweep.time_s.astype(np.float32)
        rays = posed_sweep.sensor_points - time_s[:, None] * velocity
        free_cm, column_time_s = _rasterize_free_space(
            rays, time_s, _estimate_firing_gap(posed_sweep.sweep)
        )
        # Columns without returns take the next one's time.
        if len(fired := np.flatnonzero(np.isfinite(column_time_s))):
            column_time_s = column_time_s[
                fired.take(fired.searchsorted(range(COLUMN_COUNT)), mode="wrap")
            ]
        return cls(invert_pose(start), free_cm, np.nan_to_num(column_time_s)[:, None] * velocity)

    def accumulate_votes(
        self, points: FloatArray, free_votes: Int32Array, occupied_votes: Int32Array
    ) -> None:
        """Add this sweep's vote on `points` [N, 3] in `map` to `free_votes` or `occupied_votes`."""
        local = transform_points(self.sensor_from_map, points).astype(np.float32)
        _count_votes(local, self.free_cm, self.origins, free_votes, occupied_votes)
