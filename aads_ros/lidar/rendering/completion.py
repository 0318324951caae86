"""The rays that the rasterized surfaces do not settle: unobserved ground, and the ego's body."""

import math
from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Int32Array, UInt8Array
from aads_ros.kernels import Kernel2D, inline
from aads_ros.labels import Category
from aads_ros.lidar.rendering.rays import PosedRays, SurfaceCells
from aads_ros.lidar.rendering.returns import RayHits
from aads_ros.lidar.surfaces import PATCH
from aads_ros.scene.ground import GroundUse, HeightField, interpolate_height, look_up_use

GROUND_ITERATIONS = 3
GROUND_TOLERANCE_M = 0.05
MIN_GROUND_DESCENT = 1e-3  # of a ray's direction
EGO_REFLECTANCE = 0.1
_ROAD_FLAG = int(GroundUse.ROAD)
_ROAD, _GROUND, _EGO = range(3)
# Level patches that are always detected, as words.
_PATCH_WORDS = (
    np.array(
        [((0, 0, 127), kind, 0, 1e-30) for kind in (Category.ROAD, Category.GROUND, Category.EGO)],
        PATCH,
    )
    .view(np.int32)
    .reshape(3, 3)
)


class Surroundings(NamedTuple):
    """What a ray may hit besides the surfaces of key sweeps."""

    height_field: HeightField
    use_tiles: UInt8Array
    ego_range_m: Float32Array  # [R, C]; infinite where the ego does not stop the ray


@inline
def _store_patch(patch_words: Int32Array, kind: int) -> None:
    """Copy row `kind` of `_PATCH_WORDS` to `patch_words` [3]."""
    for word in range(3):
        patch_words[word] = _PATCH_WORDS[kind, word]


@Kernel2D
def complete_hit(
    row: int,
    column: int,
    surroundings: Surroundings,
    center: tuple[float, ...],
    ground_reflectance: float,
    rays: PosedRays,
    cells: SurfaceCells,
    hits: RayHits,
) -> None:
    """End one of `rays`, from `center` in `map`, on the ego or within its cell's `max_ground_rho`.

    The range to the ground's height field is found by fixed-point iteration.
    """
    ego_range_m = surroundings.ego_range_m[row, column]
    if ego_range_m < np.inf:
        hits.range_m[row, column], hits.reflectance[row, column] = ego_range_m, EGO_REFLECTANCE
        _store_patch(cells.patch_words[row, column], _EGO)
        return
    max_rho, direction = cells.max_ground_rho[row, column], rays.directions[row, column]
    dx, dy, dz = direction[0], direction[1], direction[2]
    if not (max_rho > 0 and dz < -MIN_GROUND_DESCENT):
        return
    field, origin = surroundings.height_field, rays.origins[row, column]
    start_x, start_y, start_z = origin[0] + center[0], origin[1] + center[1], origin[2] + center[2]
    range_m = (interpolate_height(field, center[0], center[1]) - start_z) / dz
    for _ in range(GROUND_ITERATIONS):
        x, y = start_x + dx * range_m, start_y + dy * range_m
        height_m = start_z + dz * range_m - interpolate_height(field, x, y)
        range_m -= height_m / dz
    rho = range_m * math.sqrt(dx * dx + dy * dy)
    if abs(height_m) < GROUND_TOLERANCE_M and range_m > 0 and rho < max_rho:
        hits.range_m[row, column], hits.cos_incidence[row, column] = range_m, -dz
        hits.reflectance[row, column] = ground_reflectance
        is_road = look_up_use(field, surroundings.use_tiles, x, y) & _ROAD_FLAG
        _store_patch(cells.patch_words[row, column], _ROAD if is_road else _GROUND)
