"""Occupancy mapping: classifies ground cells as free, blocked or kerb."""

from functools import partial

import cv2
import numpy as np

from aads_ros.arrays import BoolArray, FloatArray, IntArray, RecordArray
from aads_ros.reconstruct.common.ground_tiles import (
    GROUND_RANGE_M,
    WINDOW_CELLS,
    CellRecords,
    TileWindow,
    blur_grid,
    compute_cell_indices,
    save_tiles,
)
from aads_ros.reconstruct.road_users.tracklet import rotate_xy
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import OCCUPANCY_EVIDENCE, OPEN_GROUND
from aads_ros.scene.ground import CELL_M, Ground, GroundUse
from aads_ros.scene.layers import GROUND_USE

# `step_m` is the spread of the ground's height in the cell, or NaN if it has few points.
CELL_EVIDENCE = np.dtype([("cell", "<i4", 2), ("blocked", "?"), ("step_m", "<f2")])
OBSTACLE_HEIGHTS_M = (0.3, 1.9)  # height range of obstacle points
SECTOR_COUNT = 360
MIN_CURB_STEP_M = 0.06  # of the high-pass filtered ground, over three cells
MIN_CURB_SPREAD_M = 0.04  # height spread within one cell and sweep that indicates a kerb
MIN_SPREAD_POINTS = 4
MIN_BLOCKED_FRACTION = 0.25  # of the sweeps that observe a cell
MIN_BLOCKED_SWEEPS = 2
BLOCKED_CLOSING_M = 0.5
FREE_CLOSING_M = 1.0
HIGH_PASS_SIGMA = 2.0


def compute_cell_evidence(
    points: FloatArray, height_m: FloatArray, sensor_position: FloatArray
) -> RecordArray:
    """Return a `CELL_EVIDENCE` record for each cell that has ground or obstacle `points` [N, 3].

    `points` and `sensor_position` are in `map`; `height_m` [N] is above the ground.
    """
    used = (height_m < OBSTACLE_HEIGHTS_M[1]) & (
        np.abs(points - sensor_position).max(axis=1) < GROUND_RANGE_M
    )
    cells = compute_cell_indices(points).compress(used, axis=0)
    order = np.argsort(keys := (cells[:, 0].astype(np.int64) << 32) + cells[:, 1])
    _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    records = np.zeros(len(starts), CELL_EVIDENCE)
    top = np.maximum.reduceat(height_m[used][order], starts)
    z = points[:, 2][used][order]
    spread = np.maximum.reduceat(z, starts) - np.minimum.reduceat(z, starts)
    records["cell"], records["blocked"] = cells[order[starts]], top > OBSTACLE_HEIGHTS_M[0]
    records["step_m"] = np.where(
        counts >= MIN_SPREAD_POINTS, np.minimum(spread, 2 * MIN_CURB_SPREAD_M), np.nan
    )
    return records


def compute_free_polygon(
    points: FloatArray, height_m: FloatArray, sensor_position: FloatArray
) -> IntArray:
    """Return the polygon [SECTOR_COUNT, 2], in cells, of the free ground around `sensor_position`.

    Each sector ends at its farthest ground point or nearest obstacle among `points` [N, 3].
    """
    x, y = (points[:, :2] - sensor_position[:2]).T
    sector = np.rint(np.arctan2(y, x) / (2 * np.pi) * SECTOR_COUNT).astype(int) % SECTOR_COUNT
    distance = np.hypot(x, y)
    ground_range_m = np.zeros(SECTOR_COUNT)
    obstacle_range_m = np.full(SECTOR_COUNT, GROUND_RANGE_M)
    is_ground, blocking = height_m < OBSTACLE_HEIGHTS_M[0], height_m < OBSTACLE_HEIGHTS_M[1]
    np.maximum.at(ground_range_m, sector[is_ground], distance[is_ground])
    np.minimum.at(obstacle_range_m, sector[blocking & ~is_ground], distance[blocking & ~is_ground])
    radii = np.minimum(ground_range_m, obstacle_range_m)[:, None] * (1, 0)
    return compute_cell_indices(
        sensor_position[:2] + rotate_xy(radii, np.arange(SECTOR_COUNT) * 2 * np.pi / SECTOR_COUNT)
    )


def _close_gaps(mask: BoolArray, radius_m: float) -> BoolArray:
    """Return the morphological closing of the cell `mask` with a disc of `radius_m`."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius_m / CELL_M) + 1,) * 2)
    return np.asarray(cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, disc) > 0)


def _classify_cells(
    evidence: CellRecords, free_polygons: CellRecords, ground: Ground, window: TileWindow
) -> IntArray:
    """Return the `Use` flags of `window`, from every sweep's `evidence` and polygon."""
    observation_counts, blocked_counts, step_sums, step_counts = np.zeros(
        (4, WINDOW_CELLS, WINDOW_CELLS)
    )
    for cells in evidence.iterate_inside(window):
        observation_counts += window.sum_by_cell(cells["cell"])
        blocked_counts += window.sum_by_cell(cells["cell"], cells["blocked"])
        cells = cells.compress(np.isfinite(cells["step_m"]))
        step_sums += window.sum_by_cell(cells["cell"], cells["step_m"])
        step_counts += window.sum_by_cell(cells["cell"])
    known = (observation_counts > 0).astype(np.uint8)
    for polygon in free_polygons.iterate_nearby(window):
        cv2.fillPoly(known, [np.ascontiguousarray((polygon - window.first_cell)[:, ::-1])], 1)
    blocked = _close_gaps(
        (blocked_counts > MIN_BLOCKED_FRACTION * observation_counts)
        & (blocked_counts >= MIN_BLOCKED_SWEEPS),
        BLOCKED_CLOSING_M,
    )
    z = ground.height_at(window.cell_positions)
    z = (z - z.mean()).astype(np.float32)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    curb = (
        cv2.morphologyEx(z - blur_grid(z, HIGH_PASS_SIGMA), cv2.MORPH_GRADIENT, cross)
        > MIN_CURB_STEP_M
    )
    curb |= step_sums > MIN_CURB_SPREAD_M * (step_counts + 0.5)
    free = _close_gaps(known > 0, FREE_CLOSING_M) & ~blocked
    return np.asarray(
        free * int(GroundUse.FREE) + blocked * int(GroundUse.BLOCKED) + curb * int(GroundUse.KERB)
    )


def map_free_space(job: Job) -> None:
    """Write the ground's `Use` flags of `job` from the per-sweep evidence of `label_points`."""
    ground = Ground(job.scene)
    work = partial(
        _classify_cells, CellRecords(job, OCCUPANCY_EVIDENCE), CellRecords(job, OPEN_GROUND), ground
    )
    save_tiles(job, "Mapping free space", GROUND_USE, ground.tile_corners, work)
