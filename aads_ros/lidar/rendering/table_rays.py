"""LiDARs that are a table of arbitrary rays, which look up their hits in a rasterized grid."""

import math

import numpy as np

from aads_ros.arrays import Float32Array
from aads_ros.geometry import wrap_angle
from aads_ros.kernels import Kernel1D, inline
from aads_ros.lidar.rendering.rays import GridRays, PosedRays, SurfaceCells, intersect_patch
from aads_ros.lidar.rendering.returns import RayHits
from aads_ros.raster.vector_math import F32
from aads_ros.sensors.lidar_model import MAX_BEAMS, LidarModel

GRID_SPACING_DEG = 0.2
PARALLAX_MARGIN_DEG = 10.0
ITERATIONS = 4
TOLERANCE_M, TOLERANCE_PER_M = 0.1, 0.03  # of the last iteration's change in range


def make_grid_model(model: LidarModel) -> LidarModel:
    """Return the spinning model to rasterize: `model`, or an even grid around its ray table."""
    if not model.table:
        return model
    azimuths_deg, elevations_deg, _ = np.transpose(model.table)
    low_deg = max(elevations_deg.min() - PARALLAX_MARGIN_DEG, -89)
    high_deg = min(elevations_deg.max() + PARALLAX_MARGIN_DEG, 89)
    row_count = min(int((high_deg - low_deg) / GRID_SPACING_DEG), MAX_BEAMS)
    widest_deg = np.degrees(np.abs(wrap_angle(np.radians(azimuths_deg))).max())
    half_view_deg = min(widest_deg + PARALLAX_MARGIN_DEG, 180)
    return LidarModel(
        elevation_deg=np.linspace(low_deg, high_deg, row_count).tolist(),
        columns=round(360 / GRID_SPACING_DEG),
        field_of_view_deg=(-half_view_deg, half_view_deg),
    )


@inline
def _find_nearest_beam(slopes: Float32Array, slope: float) -> int:
    """Return the index of the one of the ascending `slopes` that is nearest to `slope`."""
    low, high = 0, len(slopes) - 1
    while low < high:
        middle = (low + high) // 2
        is_above = (slopes[middle] + slopes[middle + 1]) / 2 < slope
        low, high = (middle + 1, high) if is_above else (low, middle)
    return low


@Kernel1D
def intersect_table_ray(
    index: int,
    grid: GridRays,
    grid_cells: SurfaceCells,
    max_range_m: F32,
    rays: PosedRays,
    cells: SurfaceCells,
    hits: RayHits,
) -> None:
    """Fill `hits` and `cells` [1, N] at `index`, from the one of `grid_cells` that its ray hits.

    A ray does not start at the grid's origin, so its cell and its range are iterated in turn.
    """
    origin, direction, m = rays.origins[0, index], rays.directions[0, index], grid.map_from_sweep
    slopes, column_count, estimate_m = grid.beams[:, 5], grid.heads.shape[1], max_range_m
    for _ in range(ITERATIONS):
        a, b = origin[0] + direction[0] * estimate_m, origin[1] + direction[1] * estimate_m
        c = origin[2] + direction[2] * estimate_m
        x, y = m[0] * a + m[3] * b + m[6] * c, m[1] * a + m[4] * b + m[7] * c
        slope = (m[2] * a + m[5] * b + m[8] * c) / max(math.sqrt(x * x + y * y), 1e-3)
        row = _find_nearest_beam(slopes, slope)
        column = int((math.atan2(y, x) / (2 * math.pi) + 0.5) * column_count) % column_count
        rho, normal = grid_cells.rho[row, column], grid_cells.patch_words[row, column, 0]
        point = grid.heads[0, column] * rho, grid.heads[1, column] * rho, slopes[row] * rho
        range_m, hits.cos_incidence[0, index] = intersect_patch(m, point, normal, rays, 0, index)
        is_hit, previous_m = grid_cells.patch_index[row, column] >= 0, estimate_m
        estimate_m = range_m if is_hit else previous_m
    has_converged = abs(estimate_m - previous_m) <= TOLERANCE_M + TOLERANCE_PER_M * estimate_m
    hits.range_m[0, index] = estimate_m if is_hit and has_converged else np.inf
    cells.reflectance[0, index] = grid_cells.reflectance[row, column]
    cells.max_ground_rho[0, index] = grid_cells.max_ground_rho[row, column]
    for word in range(3):
        cells.patch_words[0, index, word] = grid_cells.patch_words[row, column, word]
