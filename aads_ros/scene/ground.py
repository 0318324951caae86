"""The ground of a scene: its height everywhere, and where it can be walked or driven on.

The height is a coarse grid over the whole drive, plus fine detail in tiles along the path.
"""

import math
from enum import IntFlag
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from aads_ros.arrays import (
    BoolArray,
    Float32Array,
    Float64Array,
    FloatArray,
    Int32Array,
    RecordArray,
    UInt8Array,
)
from aads_ros.kernels import Kernel1D, inline
from aads_ros.scene.array_store import DamagedSceneError
from aads_ros.scene.layers import (
    GROUND_COARSE_HEIGHT,
    GROUND_DETAIL_HEIGHT,
    GROUND_GRID,
    GROUND_TILE_INDEX,
    GROUND_USE,
)
from aads_ros.scene.store import Scene

CELL_M = 0.25
TILE_CELLS = 128
TILE_M = CELL_M * TILE_CELLS
NORMAL_SPAN_M = 1.0  # of the central differences
WHEEL_OFFSET_FRACTION = 0.35  # from an agent's center to its contact points, of its size
MIN_FOOTPRINT_M = 0.1
MIN_TILTING_SIZE_M = 1.2  # anything narrower, such as a person, stays upright in that direction


class GroundUse(IntFlag):
    """What is known of a ground cell."""

    FREE = 1
    ROAD = 2
    BLOCKED = 4
    KERB = 8  # or any other step or roughness
    PARKING = 16  # under and between vehicles that stand by the road


class HeightField(NamedTuple):
    """The arrays from which kernels compute the height."""

    grid: Float64Array  # [3]: x and y of the lowest corner in `map`, and the coarse cell size
    coarse_m: Float64Array  # [X, Y]
    tile_index: Int32Array  # [I, J]; -1 where there is no tile
    detail_m: Float32Array  # [tiles, TILE_CELLS + 1, TILE_CELLS + 1], above `coarse_m`


@inline
def _sample_bilinear(grid: FloatArray, row: float, column: float) -> float:
    """Interpolate `grid` at `row` and `column`, which are clamped to its border."""
    row = min(max(row, 0.0), grid.shape[0] - 1.000001)
    column = min(max(column, 0.0), grid.shape[1] - 1.000001)
    i, j = int(row), int(column)
    upper = grid[i, j] + (grid[i, j + 1] - grid[i, j]) * (column - j)
    lower = grid[i + 1, j] + (grid[i + 1, j + 1] - grid[i + 1, j]) * (column - j)
    return float(upper + (lower - upper) * (row - i))


@inline
def _locate_cell(tile_index: Int32Array, x: float, y: float) -> tuple[int, float, float]:
    """The tile, or -1, and the row and column in it, at `x` and `y` from the grid's corner."""
    if not (0 <= x < tile_index.shape[0] * TILE_M and 0 <= y < tile_index.shape[1] * TILE_M):
        return -1, 0.0, 0.0
    i, j = int(x / TILE_M), int(y / TILE_M)
    return int(tile_index[i, j]), (x - i * TILE_M) / CELL_M, (y - j * TILE_M) / CELL_M


@inline
def interpolate_height(field: HeightField, x: float, y: float) -> float:
    """The height of `field` at `x` and `y` in `map`; NaN if either is."""
    x, y = x - field.grid[0], y - field.grid[1]
    if math.isnan(x + y):
        return np.nan
    z = _sample_bilinear(field.coarse_m, x / field.grid[2], y / field.grid[2])
    tile, row, column = _locate_cell(field.tile_index, x, y)
    if tile >= 0:
        z += _sample_bilinear(field.detail_m[tile], row, column)
    return z


@inline
def look_up_use(field: HeightField, use_tiles: UInt8Array, x: float, y: float) -> int:
    """The `GroundUse` flags of the cell of `use_tiles` nearest to `x` and `y` in `map`."""
    tile, row, column = _locate_cell(field.tile_index, x - field.grid[0], y - field.grid[1])
    return int(use_tiles[tile, int(row + 0.5), int(column + 0.5)]) if tile >= 0 else 0


@Kernel1D
def _sample_height(index: int, xy: Float64Array, field: HeightField, z: Float64Array) -> None:
    """Set `z[index]` to the height of `field` at column `index` of `xy` [2, N]."""
    z[index] = interpolate_height(field, xy[0, index], xy[1, index])


@Kernel1D
def _sample_use(
    index: int, xy: Float64Array, field: HeightField, use_tiles: UInt8Array, flags: UInt8Array
) -> None:
    """Set `flags[index]` to the cell of `use_tiles` nearest to column `index` of `xy` [2, N]."""
    flags[index] = look_up_use(field, use_tiles, xy[0, index], xy[1, index])


def _to_coordinate_rows(xy: ArrayLike) -> Float64Array:
    """The x and y of `xy` [..., 2+] as rows [2, N], which NumPy copies faster than pairs."""
    positions = np.asarray(xy)
    return np.array([positions[..., 0], positions[..., 1]], float).reshape(2, -1)


class Ground:
    """The ground of `scene`. Queries take `xy` [..., 2] in `map`, and ignore further columns."""

    def __init__(self, scene: Scene) -> None:
        self._arrays = arrays = scene.arrays
        self.height_field = HeightField(
            grid=arrays.load(GROUND_GRID),
            coarse_m=arrays.load(GROUND_COARSE_HEIGHT),
            tile_index=arrays.load(GROUND_TILE_INDEX),
            detail_m=arrays.load(GROUND_DETAIL_HEIGHT),
        )
        if self.height_field.tile_index.max(initial=-1) >= len(self.height_field.detail_m):
            cause = f"it names more than the {len(self.height_field.detail_m)} stored tiles"
            raise DamagedSceneError(arrays.get_file(GROUND_TILE_INDEX), cause)

    @cached_property
    def use_tiles(self) -> UInt8Array:
        """The `GroundUse` flags of every tile, which a build writes after the height."""
        return self._arrays.load_rows(GROUND_USE, len(self.height_field.detail_m))

    @property
    def tile_corners(self) -> Float64Array:
        """The lowest x and y [T, 2] of each tile, in the order in which tiles are stored."""
        return np.asarray(
            np.argwhere(self.height_field.tile_index >= 0) * TILE_M + self.height_field.grid[:2]
        )

    def height_at(self, xy: ArrayLike) -> Float64Array:
        """The ground's z at `xy`. It is continuous, and extrapolated beyond what was recorded."""
        rows = _to_coordinate_rows(xy)
        z = np.empty(rows.shape[1])
        _sample_height(len(z), rows, self.height_field, z)
        return z.reshape(np.shape(xy)[:-1])

    def normal_at(self, xy: ArrayLike) -> Float64Array:
        """The upward unit normal [..., 3] at `xy`."""
        offsets_m = np.array([(1, 0), (0, 1), (-1, 0), (0, -1)]) * NORMAL_SPAN_M / 2
        z = self.height_at(np.asarray(xy)[..., None, :2] + offsets_m)
        normal = np.concatenate(
            [z[..., 2:] - z[..., :2], np.full_like(z[..., :1], NORMAL_SPAN_M)], -1
        )
        return np.asarray(normal / np.linalg.norm(normal, axis=-1, keepdims=True))

    def use_at(self, xy: ArrayLike) -> UInt8Array:
        """The `GroundUse` flags at `xy`; 0 outside the tiles."""
        rows, field = _to_coordinate_rows(xy), self.height_field
        flags = np.empty(rows.shape[1], np.uint8)
        _sample_use(len(flags), rows, field, self.use_tiles, flags)
        return flags.reshape(np.shape(xy)[:-1])

    def free_at(self, xy: ArrayLike) -> BoolArray:
        """Whether the ground at `xy` was seen, and nothing in the background stands on it."""
        return self.use_at(xy) & int(GroundUse.FREE) > 0

    def road_at(self, xy: ArrayLike) -> BoolArray:
        """Whether `xy` is free, and not beyond a kerb as seen from where vehicles drove."""
        return self.use_at(xy) & int(GroundUse.ROAD) > 0

    def carriageway_at(self, xy: ArrayLike) -> BoolArray:
        """Whether `xy` is road, including what parked vehicles stand on."""
        return self.use_at(xy) & int(GroundUse.ROAD | GroundUse.PARKING) > 0

    def place_agents(self, agents: RecordArray) -> RecordArray:
        """A copy of `agents` with the z, roll and pitch that put their wheels on the ground."""
        placed, yaw_rad = agents.copy(), agents["rpy_rad"][:, 2]
        footprint_m = np.maximum(agents["size"][:, :2], MIN_FOOTPRINT_M)
        half_wheelbase_m, half_track_m = (footprint_m * WHEEL_OFFSET_FRACTION).T
        heading = np.stack([np.cos(yaw_rad), np.sin(yaw_rad)], -1)
        forward = heading * half_wheelbase_m[:, None]
        left = heading[:, ::-1] * (-1, 1) * half_track_m[:, None]
        wheels = np.stack([forward + left, forward - left, left - forward, -forward - left])
        z = self.height_at(agents["position"][:, :2] + wheels)
        can_pitch, can_roll = (agents["size"][:, :2] > MIN_TILTING_SIZE_M).T
        placed["position"][:, 2] = z.mean(axis=0)
        roll_rad = np.arctan2(z[0] + z[2] - z[1] - z[3], 4 * half_track_m)
        pitch_rad = np.arctan2(z[2] + z[3] - z[0] - z[1], 4 * half_wheelbase_m)
        placed["rpy_rad"][:, 0] = roll_rad * can_roll
        placed["rpy_rad"][:, 1] = pitch_rad * can_pitch
        return placed
