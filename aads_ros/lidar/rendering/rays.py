"""The exact rays of a sweep, and their hits on the surfaces found for nearly the same rays."""

from typing import NamedTuple

import numpy as np

from aads_ros.arrays import Float32Array, Int32Array
from aads_ros.kernels import DisjointKernel1D, DisjointKernel2D, Integer, allocate_buffer, inline
from aads_ros.lidar.rendering.sweep_motion import SweepMotion, rotate_by_motion
from aads_ros.raster.vector_math import F32, Float3

MAX_RANGE_CORRECTION = F32(0.05)  # a fraction of the range, from the grid's ray to the exact one
GRAZING_DAMPING = F32(1e-4)  # the quantised normal is too coarse for a ray nearly in the plane


class PosedRays(NamedTuple):
    """The rays of one sweep in the axes of `map`, relative to the sensor at mid-sweep."""

    origins: Float32Array  # [R, C, 3]
    directions: Float32Array  # [R, C, 3]


class GridRays(NamedTuple):
    """The idealised rays [R, C] that surfaces are rasterized for, in the sweep frame."""

    beams: Float32Array  # [R, 7]: origin, step per unit of rho, and time offset
    heads: Float32Array  # [3, C]: cosine and sine of the head's angle, and time
    motion: SweepMotion
    map_from_sweep: tuple[F32, ...]  # a rotation matrix, by rows


class SurfaceCells(NamedTuple):
    """What the grid's rays [R, C] hit."""

    rho: Float32Array
    reflectance: Float32Array
    patch_index: Int32Array  # counted through all surfaces, or `NO_RETURN` or `UNOBSERVED`
    max_ground_rho: Float32Array  # up to which the ground's height field takes precedence
    patch_words: Int32Array  # [R, C, 3]: `PATCH` as words, which kernels copy and vectorise best

    @classmethod
    def from_shape(cls, shape: tuple[int, ...]) -> "SurfaceCells":
        """Allocate cells of `shape` on the current device."""
        return cls(
            rho=allocate_buffer(shape, np.float32),
            reflectance=allocate_buffer(shape, np.float32),
            patch_index=allocate_buffer(shape, np.int32),
            max_ground_rho=allocate_buffer(shape, np.float32),
            patch_words=allocate_buffer((*shape, 3), np.int32, zeroed=True),
        )


@inline
def rotate_by_head(poses: Float32Array, column: Integer, x: F32, y: F32, z: F32) -> Float3:
    """Rotate the vector (`x`, `y`, `z`) by the pose at `column` of `poses` [3, 4, C]."""
    return (
        poses[0, 0, column] * x + poses[0, 1, column] * y + poses[0, 2, column] * z,
        poses[1, 0, column] * x + poses[1, 1, column] * y + poses[1, 2, column] * z,
        poses[2, 0, column] * x + poses[2, 1, column] * y + poses[2, 2, column] * z,
    )


@inline
def transform_by_head(poses: Float32Array, column: Integer, x: F32, y: F32, z: F32) -> Float3:
    """Transform the point (`x`, `y`, `z`) by the pose at `column` of `poses` [3, 4, C]."""
    x, y, z = rotate_by_head(poses, column, x, y, z)
    return x + poses[0, 3, column], y + poses[1, 3, column], z + poses[2, 3, column]


@DisjointKernel1D
def interpolate_head_pose(
    column: int,
    knots: Float32Array,
    sweep_fractions: Float32Array,
    head_rotations: Float32Array,
    poses: Float32Array,
) -> None:
    """Fill `column` of the head's `poses` [3, 4, C], from the sensor's evenly timed `knots`.

    `knots` is [K, 3, 4], `sweep_fractions` [C] and `head_rotations` [C, 3, 3].
    """
    position = sweep_fractions[column] * F32(len(knots) - 1)
    knot = min(int(position), len(knots) - 2)
    before, after, weight = knots[knot], knots[knot + 1], position - F32(knot)
    for i in range(3):
        poses[i, 3, column] = before[i, 3] + (after[i, 3] - before[i, 3]) * weight
        for j in range(3):
            total = F32(0)
            for k in range(3):
                entry = before[i, k] + (after[i, k] - before[i, k]) * weight
                total += entry * head_rotations[column, k, j]
            poses[i, j, column] = total


@DisjointKernel2D
def generate_ray(
    row: int, column: int, head_poses: Float32Array, beams: Float32Array, rays: PosedRays
) -> None:
    """Fill one of `rays` from `beams` [R, 6], origin and direction, and `head_poses` [3, 4, C]."""
    r, c, (origins, directions) = np.uint64(row), np.uint64(column), rays
    origin = transform_by_head(head_poses, c, beams[r, 0], beams[r, 1], beams[r, 2])
    origins[r, c, 0], origins[r, c, 1], origins[r, c, 2] = origin
    direction = rotate_by_head(head_poses, c, beams[r, 3], beams[r, 4], beams[r, 5])
    directions[r, c, 0], directions[r, c, 1], directions[r, c, 2] = direction


@inline
def intersect_patch(
    map_from_sweep: tuple[F32, ...],
    point: Float3,
    packed_normal: np.int32,
    rays: PosedRays,
    row: Integer,
    column: Integer,
) -> tuple[F32, F32]:
    """Return the range and the cosine of incidence of one of `rays` on a plane.

    The plane has `packed_normal`, as in `PATCH`, and holds `point` in the sweep frame.
    """
    (x, y, z), (origins, directions), m = point, rays, map_from_sweep
    along = height = facing = F32(0)
    for axis in range(3):
        offset = m[3 * axis] * x + m[3 * axis + 1] * y + m[3 * axis + 2] * z
        offset -= origins[row, column, axis]
        normal = F32(np.int8(packed_normal >> 8 * axis)) * F32(1 / 127)
        along += offset * directions[row, column, axis]
        height += offset * normal
        facing += normal * directions[row, column, axis]
    correction = (height - along * facing) * facing / (facing * facing + GRAZING_DAMPING)
    limit = MAX_RANGE_CORRECTION * abs(along)
    return along + min(max(correction, -limit), limit), min(abs(facing), F32(1))


@DisjointKernel2D
def intersect_grid_ray(
    row: int,
    column: int,
    grid: GridRays,
    cells: SurfaceCells,
    rays: PosedRays,
    range_m: Float32Array,
    cos_incidence: Float32Array,
) -> None:
    """Fill `range_m` and `cos_incidence` where one of `rays` meets its plane in `cells`."""
    r, c = np.uint64(row), np.uint64(column)
    (beams, heads, motion, rotation), rho = grid, cells.rho[r, c]
    ahead, left = beams[r, 0] + beams[r, 3] * rho, beams[r, 1] + beams[r, 4] * rho
    x, y = heads[0, c] * ahead - heads[1, c] * left, heads[1, c] * ahead + heads[0, c] * left
    z, time = beams[r, 2] + beams[r, 5] * rho, beams[r, 6] + heads[2, c]
    x, y, z = rotate_by_motion(x, y, z, motion, time)
    point = x + motion[0] * time, y + motion[1] * time, z + motion[2] * time
    distance_m, cosine = intersect_patch(rotation, point, cells.patch_words[r, c, 0], rays, r, c)
    range_m[r, c] = distance_m if cells.patch_index[r, c] >= 0 else F32(np.inf)
    cos_incidence[r, c] = cosine
