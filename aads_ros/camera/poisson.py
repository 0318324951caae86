"""A screened Poisson solver on a grid, for completing depth and for blending images."""

from functools import lru_cache
from typing import Any

import numpy as np
from scipy import fft

from aads_ros.arrays import BoolArray, Float32Array, FloatArray, IntArray, Scalar
from aads_ros.kernels import block_range, compiled, inline, is_gpu, subroutine, synchronize_block

DATA_WEIGHT = np.float32(20)  # of a known value, against a stiffness of 1


@inline
def _relax_cell(field: Float32Array, system: tuple[FloatArray, ...], y: int, x: int) -> None:
    """Solve for cell (`y`, `x`) of `field`. `system` is weight, right, down and source."""
    weight, right, down, source = system
    west, east, north, south = right[y, x - 1], right[y, x], down[y - 1, x], down[y, x]
    scale = np.float32(1) / (weight[y, x] + west + east + north + south)
    for c in range(len(field)):
        total = source[c, y, x] + west * field[c, y, x - 1] + east * field[c, y, x + 1]
        total += north * field[c, y - 1, x] + south * field[c, y + 1, x]
        field[c, y, x] = total * scale


@subroutine
def relax_field(
    field: Float32Array, weight: FloatArray, right: FloatArray, down: FloatArray, source: FloatArray
) -> None:
    """One red-black Gauss-Seidel sweep on `field` [C, H, W]. All arrays have a border of zeros."""
    (_, rows, columns), system = field.shape, (weight, right, down, source)
    for parity in range(2):
        for index in block_range((rows - 2) * (columns // 2) if is_gpu() else 0):
            row, pair = divmod(index, columns // 2)
            column = 1 + (row + 1 + parity) % 2 + 2 * pair
            if column < columns - 1:
                _relax_cell(field, system, row + 1, column)
        for y in range(1, 0 if is_gpu() else rows - 1):
            for x in range(1 + (y + parity) % 2, columns - 1, 2):
                _relax_cell(field, system, y, x)
        synchronize_block()


@compiled
def _restrict_grid(
    weight: FloatArray, right: FloatArray, down: FloatArray, source: FloatArray
) -> tuple[Float32Array, Float32Array, Float32Array, Float32Array]:
    """Restrict `weight`, the stiffnesses and `source` to a grid of half the resolution."""
    channels, rows, columns = source.shape
    coarse = np.zeros((3 + channels, (rows + 3) // 2, (columns + 3) // 2), np.float32)
    for y in range(1, rows - 1):
        for x in range(1, columns - 1):
            v, u = (y + 1) // 2, (x + 1) // 2
            coarse[0, v, u] += weight[y, x]
            coarse[1, v, u] += right[y, x] * np.float32(0.5 * (1 - x % 2))
            coarse[2, v, u] += down[y, x] * np.float32(0.5 * (1 - y % 2))
            for c in range(channels):
                coarse[3 + c, v, u] += source[c, y, x]
    return coarse[0], coarse[1], coarse[2], coarse[3:]


@compiled
def _prolong_and_relax(
    coarse: Float32Array,
    weight: FloatArray,
    right: FloatArray,
    down: FloatArray,
    source: FloatArray,
    sweeps: int,
) -> Float32Array:
    """Upsample the solution `coarse` to the size of `source`, and relax it `sweeps` times."""
    field = np.zeros(source.shape, np.float32)
    for c in range(source.shape[0]):
        for y in range(1, source.shape[1] - 1):
            for x in range(1, source.shape[2] - 1):
                field[c, y, x] = coarse[c, (y + 1) // 2, (x + 1) // 2]
    for _ in range(sweeps):
        relax_field(field, weight, right, down, source)
    return field


def _solve_multigrid(
    weight: FloatArray, right: FloatArray, down: FloatArray, source: FloatArray, sweeps: int
) -> Float32Array:
    """Solve a padded system from coarse to fine, doubling `sweeps` on each coarser level."""
    if weight.size == 9:
        return np.asarray(source / weight[1, 1])
    coarse = _solve_multigrid(*_restrict_grid(weight, right, down, source), 2 * sweeps)
    return _prolong_and_relax(coarse, weight, right, down, source, sweeps)


def _pad_system(
    weight: FloatArray, source: FloatArray, right: FloatArray | float, down: FloatArray | float
) -> Float32Array:
    """Stack `weight`, `right`, `down` and `source` as [3 + C, H + 2, W + 2]."""
    channels, rows, columns = source.shape
    padded = np.zeros((3 + channels, rows + 2, columns + 2), np.float32)
    padded[0, 1:-1, 1:-1] = weight + np.float32(1e-12)
    padded[1, 1:-1, 1:-2], padded[2, 1:-2, 1:-1], padded[3:, 1:-1, 1:-1] = right, down, source
    return padded


@inline
def compute_stiffness(step: Scalar | FloatArray) -> Any:
    """The stiffness of a link across `step` in a guide image; a step of 1 halves it."""
    return np.float32(1) / (np.float32(1) + step * step)


def solve_poisson(
    weight: FloatArray,
    source: FloatArray,
    right: FloatArray | float = 1.0,
    down: FloatArray | float = 1.0,
    sweeps: int = 4,
) -> Float32Array:
    """The field f [C, H, W] with `weight * f + sum of stiffness * (f - neighbour) = source`.

    `right` [H, W - 1] and `down` [H - 1, W] are the stiffness between neighbours. It is solved
    from coarse to fine, with `sweeps` relaxations on the finest grid and twice as many on each
    coarser one.
    """
    padded = _pad_system(weight, source, right, down)
    return _solve_multigrid(padded[0], padded[1], padded[2], padded[3:], sweeps)[:, 1:-1, 1:-1]


@lru_cache(maxsize=16)
def _compute_frequency_response(weight: float, rows: int, columns: int) -> Float32Array:
    """The inverse eigenvalues [`rows`, `columns`] of the Laplacian plus `weight`."""
    down, across = (2 - 2 * np.cos(np.arange(n) * np.pi / n) for n in (rows, columns))
    return np.asarray(1 / (weight + down[:, None] + across), np.float32)


def solve_uniform_poisson(weight: float, source: FloatArray) -> Float32Array:
    """`solve_poisson` for a constant `weight` and stiffness 1, exactly, by cosine transform."""
    spectrum = fft.dctn(source, axes=(1, 2)) * _compute_frequency_response(
        weight, *source.shape[1:]
    )
    return np.asarray(fft.idctn(spectrum, axes=(1, 2), overwrite_x=True))


def complete_field(
    values: FloatArray,
    known: BoolArray,
    guide: FloatArray | IntArray | None = None,
    scale: float = 1.0,
    sweeps: int = 4,
) -> Float32Array:
    """`values` [H, W] or [H, W, C], continued smoothly from where they are `known`.

    They hardly spread across a step of more than `scale` in `guide` [H, W].
    """
    weight = known * DATA_WEIGHT
    planes = np.moveaxis(np.atleast_3d(values), 2, 0)
    right, down = (
        1.0
        if guide is None
        else compute_stiffness(np.diff(guide.astype(np.float32), axis=axis) / scale)
        for axis in (1, 0)
    )
    filled = solve_poisson(weight, planes * weight, right, down, sweeps)
    return np.moveaxis(np.where(known, planes, filled), 0, 2).reshape(values.shape)
