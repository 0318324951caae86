"""Step: estimate the height of the ground from the flat and low cells of every key sweep."""

import math
from functools import partial

import cv2
import numpy as np
from scipy import ndimage

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int32Array,
    Int64Array,
    IntArray,
    Record,
    RecordArray,
)
from aads_ros.geometry import transform_points
from aads_ros.kernels import compiled
from aads_ros.reconstruct.common.ground_tiles import (
    GROUND_RANGE_M,
    CellRecords,
    TileWindow,
    blur_grid,
    compute_cell_indices,
    save_tiles,
)
from aads_ros.reconstruct.odometry import EGO_RADIUS_M
from aads_ros.reconstruct.runtime.job import Job
from aads_ros.reconstruct.runtime.scratch_layers import GROUND_CELLS
from aads_ros.scene.ground import CELL_M, TILE_M
from aads_ros.scene.layers import (
    GROUND_COARSE_HEIGHT,
    GROUND_DETAIL_HEIGHT,
    GROUND_GRID,
    GROUND_TILE_INDEX,
)

GROUND_CELL = np.dtype([("cell", "<i4", 2), ("z", "<f4"), ("weight", "<f4")])
SECTOR_COUNT = 180
TRACKING_DISTANCE_M = 1.0  # over which a sector's height follows the cells that it accepts
MAX_STEP_M = 0.22  # the highest kerb
MAX_SLOPE = 0.08  # the steepest change of grade, against the plane that the ego stands on
HEADROOM_M = 1.8  # what is higher than this above a cell does not stand on it
START_PERCENTILE = 35  # of the heights of the nearest quarter of the cells
HALF_WEIGHT_DISTANCE_M = 8  # attitude errors grow with distance, so far cells count less
COARSE_CELL_M = 4.0
MAX_COARSE_CELLS = 512  # on a side; longer drives get larger cells
COARSE_CELL_STRIDE = 4  # of the ground cells that enter the coarse grid
PATH_WEIGHT = 1e-6  # of the ego's own height, which decides only if no sweep saw any ground
# The weight of the next coarser pyramid level: at least this, or this fraction of the largest.
MIN_PRIOR_WEIGHT, PRIOR_WEIGHT_FRACTION = 2.0, 1e-3
DETAIL_SIGMAS_M = (3.0, 1.0, 0.3)
DETAIL_PRIOR_M2 = 0.003  # over the squared sigma, the weight that pulls the detail to zero


@compiled
def _find_flat_cells(
    cells: IntArray, z: Float32Array, side: int
) -> tuple[Int64Array, Float32Array]:
    """The index of one point in each cell without an obstacle, and that cell's mean floor height.

    `cells` [N] are flat indices into a grid of `side` squared, and `z` [N] the points' heights.
    """
    min_z = np.full(side * side, np.inf, np.float32)
    z_sum, count = np.zeros(side * side, np.float32), np.zeros(side * side, np.int32)
    for point in range(len(z)):
        min_z[cells[point]] = min(min_z[cells[point]], z[point])
    for point in range(len(z)):
        height_m = z[point] - min_z[cells[point]]
        if height_m < MAX_STEP_M:
            z_sum[cells[point]] += z[point]
            count[cells[point]] += 1
        elif height_m < HEADROOM_M:
            for row in (-side, 0, side):  # the neighbors too, where a bumper or a twig may hang low
                for column in (-1, 0, 1):
                    count[cells[point] + row + column] = -len(z)
    indices, floors_m, flat_count = np.empty(len(z), np.int64), np.empty(len(z), np.float32), 0
    for point in range(len(z)):
        if count[cells[point]] > 0:
            indices[flat_count] = point
            floors_m[flat_count] = z_sum[cells[point]] / count[cells[point]]
            count[cells[point]] = 0
            flat_count += 1
    return indices[:flat_count], floors_m[:flat_count]


@compiled
def _track_ground_outward(
    sectors: Int64Array, distances_m: FloatArray, z: FloatArray, start_z: float
) -> BoolArray:
    """Which cells at heights `z` continue the ground of their `sectors` from `start_z` at the ego.

    The cells are sorted by `distances_m`.
    """
    last_distance_m, last_z = np.full(SECTOR_COUNT, EGO_RADIUS_M), np.full(SECTOR_COUNT, start_z)
    is_ground = np.zeros(len(z), np.bool_)
    for cell in range(len(z)):
        sector = sectors[cell]
        gap_m = distances_m[cell] - last_distance_m[sector]
        rise_m = z[cell] - last_z[sector]
        if abs(rise_m) < MAX_STEP_M + MAX_SLOPE * min(gap_m, 2 * math.sqrt(gap_m)):
            is_ground[cell] = True
            # Following slowly keeps it from climbing a hood or a hedge in small steps.
            last_z[sector] += rise_m * min(gap_m / TRACKING_DISTANCE_M, 1.0)
            last_distance_m[sector] = distances_m[cell]
    return is_ground


def find_ground_cells(points: FloatArray, map_from_base: Float64Array) -> RecordArray:
    """`GROUND_CELL` records from the `points` [N, 3] in `map` of a sweep at `map_from_base`."""
    offsets_m = points - map_from_base[:3, 3]
    distances_m = np.hypot(offsets_m[:, 0], offsets_m[:, 1])
    in_range = (distances_m > EGO_RADIUS_M) & (distances_m < GROUND_RANGE_M)
    points, offsets_m, distances_m = (
        values.compress(in_range, axis=0) for values in (points, offsets_m, distances_m)
    )
    cells, side = compute_cell_indices(points), 2 * math.ceil(GROUND_RANGE_M / CELL_M) + 5
    row, column = (cells - compute_cell_indices(map_from_base[None, :3, 3]) + side // 2).T
    flat, z = _find_flat_cells(row * side + column, offsets_m[:, 2].astype(np.float32), side)
    order = np.argsort(distances_m[flat])
    flat, z = flat[order], z[order]
    if not len(flat):
        return np.zeros(0, GROUND_CELL)
    x, y, distances_m = offsets_m[flat, 0], offsets_m[flat, 1], distances_m[flat]
    up = map_from_base[:3, 2]
    base_z = x * up[0] + y * up[1] + z * up[2]
    sectors = (np.arctan2(y, x) / (2 * np.pi) * SECTOR_COUNT % SECTOR_COUNT).astype(np.int64)
    # `base_link` may be at any height above the ground.
    start_z = float(np.percentile(base_z[: len(base_z) // 4 + 1], START_PERCENTILE))
    is_ground = _track_ground_outward(sectors % SECTOR_COUNT, distances_m, base_z, start_z)
    records = np.zeros(len(flat), GROUND_CELL)
    records["cell"], records["z"] = cells[flat], z + map_from_base[2, 3]
    records["weight"] = 1 / (1 + (distances_m / HALF_WEIGHT_DISTANCE_M) ** 4)
    return records[is_ground]


def _fill_by_pyramid(total: FloatArray, weight: FloatArray) -> FloatArray:
    """`total / weight`, with gaps filled from ever coarser averages (push-pull interpolation)."""
    if max(weight.shape) == 1:
        return np.asarray(total / max(weight.item(), 1e-12))
    coarser = _fill_by_pyramid(cv2.pyrDown(total) * 4, cv2.pyrDown(weight) * 4)
    prior = cv2.pyrUp(coarser)[: weight.shape[0], : weight.shape[1]]
    prior_weight = MIN_PRIOR_WEIGHT * max(1.0, float(weight.max()) * PRIOR_WEIGHT_FRACTION)
    return np.asarray((total + prior_weight * prior) / (weight + prior_weight))


def _fit_detail(
    ground_cells: CellRecords[np.void],
    grid: Float64Array,
    coarse_m: FloatArray,
    window: TileWindow,
) -> Float32Array:
    """The height above `coarse_m` in `window`, by robust normalized convolution of `ground_cells`.

    It fades to zero away from the observed cells. `grid` is as in `GROUND_GRID`.
    """
    coordinates = np.moveaxis(window.cell_positions - grid[:2], -1, 0) / grid[2]
    base_m = ndimage.map_coordinates(coarse_m, coordinates, order=1, mode="nearest")
    total, weight = np.zeros_like(base_m), np.zeros_like(base_m)
    for cells in ground_cells.iterate_inside(window):
        total += window.sum_by_cell(cells["cell"], cells["weight"] * cells["z"].astype(float))
        weight += window.sum_by_cell(cells["cell"], cells["weight"])
    observed_m = ((total - base_m * weight) / np.maximum(weight, 1e-12)).astype(np.float32)
    robust_weight = weight = np.minimum(weight**0.25, 1).astype(np.float32)
    for sigmas_m in (DETAIL_SIGMAS_M[:1], DETAIL_SIGMAS_M[:1] * 2, DETAIL_SIGMAS_M):
        detail_m = np.zeros_like(observed_m)
        for sigma_m in sigmas_m:
            normalizer = blur_grid(robust_weight, sigma_m) + DETAIL_PRIOR_M2 / sigma_m**2
            detail_m += blur_grid(robust_weight * (observed_m - detail_m), sigma_m) / normalizer
        robust_weight = weight / (1 + np.square((observed_m - detail_m) / MAX_STEP_M) ** 3)
    return np.asarray(detail_m)


def _join_tile_borders(tile_index: Int32Array, detail_m: Float32Array) -> None:
    """Copy into the last row and column of each tile of `detail_m` the first of its neighbor."""
    for tiles, index in ((detail_m, tile_index), (detail_m.swapaxes(1, 2), tile_index.T)):
        has_neighbor = (index[:-1] >= 0) & (index[1:] >= 0)
        tiles[index[:-1][has_neighbor], -1] = tiles[index[1:][has_neighbor], 0]


def _store_ground_cells(job: Job, key_sweep: tuple[str, Record]) -> None:
    """Save the `GROUND_CELLS` of `key_sweep`, a LiDAR's name and a `KEY_FRAME` record."""
    name, key_frame = key_sweep
    points = transform_points(key_frame["pose"], job.read_sweep(name, key_frame)[1])
    cells = find_ground_cells(points, job.scene.path.interpolate_pose(key_frame["stamp_ns"]))
    job.arrays.save(GROUND_CELLS.at(name, key_frame["number"]), cells)


def _fit_coarse_height(job: Job) -> tuple[Float64Array, Float64Array, BoolArray]:
    """The `GROUND_GRID` and `GROUND_COARSE_HEIGHT` of `job`, and which tiles were observed."""
    positions = job.scene.path.poses[:, :3, 3]
    corner_xy = np.floor((positions[:, :2].min(axis=0) - 2 * GROUND_RANGE_M) / TILE_M) * TILE_M
    extent_m = positions[:, :2].max(axis=0) + 2 * GROUND_RANGE_M - corner_xy
    grid = np.append(corner_xy, max(COARSE_CELL_M, extent_m.max() / MAX_COARSE_CELLS))
    total, weight = np.zeros((2, *np.ceil(extent_m / grid[2]).astype(int) + 1))
    is_observed = np.zeros(np.ceil(extent_m / TILE_M).astype(int), bool)

    def add_samples(xy: FloatArray, z: FloatArray, sample_weight: float) -> None:
        """Accumulate heights `z` [N] at `xy` [N, 2], each with `sample_weight`."""
        coarse_cells = tuple(np.rint((xy - corner_xy) / grid[2]).astype(int).T)
        np.add.at(total, coarse_cells, z * sample_weight)
        np.add.at(weight, coarse_cells, sample_weight)
        is_observed[tuple(((xy - corner_xy) // TILE_M).astype(int).T)] = True

    add_samples(positions[:, :2], positions[:, 2], PATH_WEIGHT)
    for name, key_frame in job.list_key_frames("lidars"):
        cells = job.arrays.load(GROUND_CELLS.at(name, key_frame["number"]))[::COARSE_CELL_STRIDE]
        add_samples(cells["cell"] * CELL_M, cells["z"].astype(float), 1.0)
    coarse_m = ndimage.gaussian_filter(_fill_by_pyramid(total, weight), 1.0, mode="nearest")
    return grid, coarse_m, is_observed


def write_ground_height(job: Job) -> None:
    """Write the height layers of the ground of `job`, and the scratch layer `GROUND_CELLS`."""
    store_cells = partial(_store_ground_cells, job)
    job.map_resumable("Finding the ground", store_cells, job.name_key_frames("lidars"))
    grid, coarse_m, is_observed = _fit_coarse_height(job)
    has_tile = ndimage.binary_dilation(is_observed, np.ones((3, 3)))  # for the detail to fade in
    tile_index = np.full(has_tile.shape, -1, np.int32)
    tile_index[has_tile] = np.arange(has_tile.sum())
    job.arrays.save(GROUND_GRID, grid)
    job.arrays.save(GROUND_COARSE_HEIGHT, coarse_m)
    job.arrays.save(GROUND_TILE_INDEX, tile_index)
    save_tiles(
        job,
        "Smoothing the ground",
        GROUND_DETAIL_HEIGHT,
        corners_xy=np.argwhere(has_tile) * TILE_M + grid[:2],
        compute_grid=partial(_fit_detail, CellRecords(job, GROUND_CELLS), grid, coarse_m),
        postprocess=partial(_join_tile_borders, tile_index),
    )
