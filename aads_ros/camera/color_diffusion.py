"""Depth-aware diffusion of color into unobserved cells.

Multigrid would leak across depth discontinuities on its coarse levels. So the relaxation starts
from the nearest observed colors, or far from any from the mean color of the row.
"""

import math
from typing import Any

import numpy as np

from aads_ros.arrays import Float32Array, Scalar
from aads_ros.camera.poisson import DATA_WEIGHT, compute_stiffness, relax_field
from aads_ros.kernels import (
    DisjointKernel1D,
    allocate_buffer,
    block_range,
    inline,
    run_per_block,
    subroutine,
    synchronize_block,
)

f32 = np.float32
INVERSE_DEPTH_OFFSET = f32(
    0.01
)  # inverse metres that are added before depths are compared by their ratio
DEPTH_STEP_FRACTION = f32(0.07)  # relative depth step that halves a link's stiffness
VERTICAL_STIFFNESS = f32(0.5)  # relative to horizontal, since a street is layered
MIN_OBSERVED_FRACTION = f32(0.1)  # of a cell's pixels
# Weights of a row's mean color: Gaussian in the fraction of the height, its floor, and a factor for
# sky cells off the sky or the reverse.
ROW_FALLOFF, MIN_ROW_WEIGHT, OTHER_CLASS_WEIGHT = f32(200), f32(1e-4), f32(5e-4)
INVERSE_DEPTH, OBSERVED = 3, 4  # the channels of a cell, after its colour


@inline
def _split_index(index: int, columns: int) -> tuple[int, int]:
    """The row and column of the flat `index`, by a 32-bit division, which is faster."""
    y, x = divmod(np.uint32(index), np.uint32(columns))
    return int(y), int(x)


@inline
def _is_observed(cells: Float32Array, y: int, x: int) -> Any:
    """Whether enough pixels of `cells[y, x]` were observed for its color to count."""
    return cells[y, x, OBSERVED] > MIN_OBSERVED_FRACTION


@inline
def _is_sky(cells: Float32Array, y: int, x: int) -> Any:
    """Whether `cells[y, x]` is at infinity."""
    return cells[y, x, INVERSE_DEPTH] < 1.1 * INVERSE_DEPTH_OFFSET


@inline
def _compute_link_stiffness(inverse_depth: Scalar, other: Scalar) -> Any:
    """The stiffness between two cells at `inverse_depth` and `other`."""
    return compute_stiffness(
        (inverse_depth - other) / (DEPTH_STEP_FRACTION * np.sqrt(inverse_depth * other))
    )


@subroutine
def _average_colors_by_row(cells: Float32Array, sums: Float32Array, means: Float32Array) -> None:
    """Fill `means` [rows, 2, 4] with the color of `cells` near each row: off and in the sky.

    Deep in a hole, this is steadier between frames than the colors at the hole's edge. `sums`, of
    the same shape, is scratch memory.
    """
    rows, columns, _ = cells.shape
    for index in block_range(2 * rows):
        (y, sky), red, green, blue, total = divmod(index, 2), f32(0), f32(0), f32(0), f32(0)
        for x in range(columns):
            weight = f32(_is_observed(cells, y, x) & (_is_sky(cells, y, x) == bool(sky)))
            red, green = red + weight * cells[y, x, 0], green + weight * cells[y, x, 1]
            blue, total = blue + weight * cells[y, x, 2], total + weight
        sums[y, sky, 0], sums[y, sky, 1], sums[y, sky, 2], sums[y, sky, 3] = red, green, blue, total
    synchronize_block()
    for index in block_range(2 * rows):
        (y, sky), red, green, blue, total = divmod(index, 2), f32(0), f32(0), f32(0), f32(0)
        for other in range(rows):
            distance = f32(other - y) / f32(rows)
            weight = f32(math.exp(-ROW_FALLOFF * distance * distance)) + MIN_ROW_WEIGHT
            same, opposite = sums[other, sky], sums[other, 1 - sky]
            red += weight * (same[0] + OTHER_CLASS_WEIGHT * opposite[0])
            green += weight * (same[1] + OTHER_CLASS_WEIGHT * opposite[1])
            blue += weight * (same[2] + OTHER_CLASS_WEIGHT * opposite[2])
            total += weight * (same[3] + OTHER_CLASS_WEIGHT * opposite[3])
        scale = f32(1) / (total + f32(1e-12))
        means[y, sky, 0], means[y, sky, 1], means[y, sky, 2] = (
            red * scale,
            green * scale,
            blue * scale,
        )


@subroutine
def _spread_down(sums: Float32Array, links: Float32Array, fading: np.float32) -> None:
    """Filter `sums` [4, H, W] recursively down and up, attenuated by `links` and `fading`."""
    _, rows, columns = sums.shape
    for iteration in range(2 * rows - 2):
        is_down = iteration < rows - 1
        source = iteration if is_down else 2 * rows - 2 - iteration
        y = source + 1 if is_down else source - 1
        link = links[min(y, source)]
        for x in block_range(columns):
            weight = fading * link[x]
            red = sums[0, y, x] + weight * sums[0, source, x]
            green = sums[1, y, x] + weight * sums[1, source, x]
            blue = sums[2, y, x] + weight * sums[2, source, x]
            total = sums[3, y, x] + weight * sums[3, source, x]
            sums[0, y, x], sums[1, y, x], sums[2, y, x], sums[3, y, x] = red, green, blue, total


@subroutine
def _spread_across(sums: Float32Array, links: Float32Array, fading: np.float32) -> None:
    """Filter `sums` [4, H, W] recursively along rows, attenuated by `links` and `fading`."""
    for y in block_range(sums.shape[1]):
        for back in range(2):
            red = green = blue = total = f32(0)
            for n in range(1, sums.shape[2] - 1):
                x = np.uint32(sums.shape[2] - 1 - n if back else n)
                fraction = fading * links[y, np.uint32(x + back - 1)]
                red, green = sums[0, y, x] + fraction * red, sums[1, y, x] + fraction * green
                blue, total = sums[2, y, x] + fraction * blue, sums[3, y, x] + fraction * total
                sums[0, y, x], sums[1, y, x], sums[2, y, x], sums[3, y, x] = red, green, blue, total


@run_per_block(512)
@DisjointKernel1D
def _diffuse_grid(
    _index: int, cells: Float32Array, fading: np.float32, planes: Float32Array, means: Float32Array
) -> None:
    """Do `diffuse_colors` with scratch `planes` [10, H + 2, W + 2], zeroed, and `means`."""
    rows, columns, _ = cells.shape
    right, down, sums = planes[0], planes[1], planes[2:6]
    constraints = planes[6:]  # color times weight, and weight
    for index in block_range(rows * columns):
        y, x = _split_index(index, columns)
        depth = cells[y, x, INVERSE_DEPTH]
        if x + 1 < columns:
            right[y + 1, x + 1] = _compute_link_stiffness(depth, cells[y, x + 1, INVERSE_DEPTH])
        if y + 1 < rows:
            stiffness = _compute_link_stiffness(depth, cells[y + 1, x, INVERSE_DEPTH])
            down[y + 1, x + 1] = VERTICAL_STIFFNESS * stiffness
        weight = DATA_WEIGHT if _is_observed(cells, y, x) else f32(1e-12)
        constraints[3, y + 1, x + 1] = sums[3, y + 1, x + 1] = weight
        for c in range(3):
            constraints[c, y + 1, x + 1] = sums[c, y + 1, x + 1] = weight * cells[y, x, c]
    _average_colors_by_row(cells, means[1], means[0])
    for _ in range(2):
        _spread_across(sums, right, fading)
        synchronize_block()
        _spread_down(sums, down, fading)
        synchronize_block()
    for index in block_range(rows * columns):
        y, x = _split_index(index, columns)
        mean = means[0, y, int(_is_sky(cells, y, x))]
        scale = f32(1) / (sums[3, y + 1, x + 1] + DATA_WEIGHT)
        for c in range(3):
            sums[c, y + 1, x + 1] = (sums[c, y + 1, x + 1] + DATA_WEIGHT * mean[c]) * scale
    synchronize_block()
    for _ in range(2):
        relax_field(sums[:3], constraints[3], right, down, constraints[:3])
    for index in block_range(rows * columns):
        y, x = _split_index(index, columns)
        for c in range(0 if _is_observed(cells, y, x) else 3):
            cells[y, x, c] = sums[c, y + 1, x + 1]


def diffuse_colors(cells: Float32Array, fading: np.float32) -> None:
    """Color the unobserved `cells` [H, W, 5] in place; `fading` is the attenuation per cell."""
    rows, columns, _ = cells.shape
    planes = allocate_buffer((10, rows + 2, columns + 2), np.float32, zeroed=True)
    _diffuse_grid(1, cells, fading, planes, allocate_buffer((2, rows, 2, 4), np.float32))
