"""Fusing the layers of several key sweeps into one hit for each firing, and filling the gaps."""

import numpy as np

from aads_ros.arrays import Float32Array, Int32Array, Int64Array
from aads_ros.kernels import (
    DisjointKernel1D,
    Kernel1D,
    block_range,
    inline,
    run_per_block,
    subroutine,
)
from aads_ros.lidar.rendering.rays import GridRays, SurfaceCells
from aads_ros.lidar.rendering.slicing import (
    EMPTY_CELL,
    MAX_RHO_M,
    PATCH_SHIFT,
    RHO_SHIFT,
    RHO_STEP_M,
)
from aads_ros.lidar.surfaces import LAYER_COUNT, LOST_CODE, REFLECTANCE_STEP
from aads_ros.raster.vector_math import F32

NO_RETURN, UNOBSERVED = -1, -2  # in place of a patch index
MAX_GAP_RAD, MAX_GAP_M = 0.5, 6.0  # the widest unobserved gap that a surface is extended across
SKY_SLOPE, MAX_SKY_GAP_M = 0.03, 0.4  # and above this slope, where a gap may be open sky
GROUND_PRECEDENCE = F32(1.15)  # times the rho of the extended surface
CERTAIN_GROUND_M = F32(30)  # nearer ground returns even where the rays beside it were lost
AGREEMENT_M, AGREEMENT_PER_M = F32(0.12), F32(0.012)
# The relative step in rho up to which both sides of a gap are one surface.
CONTINUITY, CONTINUITY_PER_RAD = 0.03, 2
# Fractions of the weight of the layers that observed a cell: that confirm a surface, and that must
# have some return if none is confirmed. The second is of squared weights, because loss is local.
CONFIRMING_FRACTION, RETURNING_FRACTION = F32(0.6), F32(0.45)
CONFIRMED_SCORE = F32(2)  # above any sum of weights
_PATCH_MASK = (1 << RHO_SHIFT - PATCH_SHIFT) - 1
_CODE_MASK = (1 << PATCH_SHIFT) - 1
_PerLayer = tuple[F32, ...]
_Candidate = tuple[F32, F32, np.int32]  # score, rho and patch index


@inline
def _decode_rho(cell: np.int64) -> F32:
    """Return the rho in a layer's `cell`, which is negative unless it holds a return."""
    is_hit = (cell != EMPTY_CELL) & (cell & _CODE_MASK != LOST_CODE)
    return F32(np.int32(cell >> RHO_SHIFT)) * RHO_STEP_M if is_hit else F32(-1e3)


@inline
def _weigh_if_near(rho: F32, tolerance: F32, other_rho: F32, weight: F32) -> F32:
    """Return `weight` if `other_rho` is within `tolerance` of `rho`, else 0."""
    return weight if abs(other_rho - rho) < tolerance else F32(0)


@inline
def _weigh_agreement(rho: F32, layer_rhos: _PerLayer, weights: _PerLayer) -> _PerLayer:
    """Return `weights`, with 0 for the `layer_rhos` that disagree with `rho`."""
    tolerance = AGREEMENT_M + AGREEMENT_PER_M * rho
    return (
        _weigh_if_near(rho, tolerance, layer_rhos[0], weights[0]),
        _weigh_if_near(rho, tolerance, layer_rhos[1], weights[1]),
        _weigh_if_near(rho, tolerance, layer_rhos[2], weights[2]),
        _weigh_if_near(rho, tolerance, layer_rhos[3], weights[3]),
        _weigh_if_near(rho, tolerance, layer_rhos[4], weights[4]),
        _weigh_if_near(rho, tolerance, layer_rhos[5], weights[5]),
    )


@inline
def _select_candidate(
    best: _Candidate, cell: np.int64, layer_rhos: _PerLayer, weights: _PerLayer, quorum: F32
) -> _Candidate:
    """Return the better of `best` and `cell`: the nearer above `quorum`, else by support."""
    rho = _decode_rho(cell)
    w = _weigh_agreement(rho, layer_rhos, weights)
    support = w[0] + w[1] + w[2] + w[3] + w[4] + w[5]
    score = CONFIRMED_SCORE + MAX_RHO_M - rho if support >= quorum else support
    wins = (rho > 0) & (score > best[0])
    patch = np.int32(cell >> PATCH_SHIFT & _PATCH_MASK)
    return score if wins else best[0], rho if wins else best[1], patch if wins else best[2]


@DisjointKernel1D
def fuse_layers(
    index: int,
    layers: tuple[Int64Array, ...],
    weights: _PerLayer,
    rho: Float32Array,
    reflectance: Float32Array,
    patch_index: Int32Array,
) -> None:
    """Fill the last three flat arrays at `index` by a vote of six `layers`, and empty those.

    The layers are unrolled by hand, because only then does the loop vectorise.
    """
    n = np.uint64(index)
    v = layers[0][n], layers[1][n], layers[2][n], layers[3][n], layers[4][n], layers[5][n]
    layers[0][n] = layers[1][n] = layers[2][n] = EMPTY_CELL
    layers[3][n] = layers[4][n] = layers[5][n] = EMPTY_CELL
    rhos = (
        _decode_rho(v[0]),
        _decode_rho(v[1]),
        _decode_rho(v[2]),
        _decode_rho(v[3]),
        _decode_rho(v[4]),
        _decode_rho(v[5]),
    )
    observed = observed_squares = returning_squares = F32(0)
    for k in range(LAYER_COUNT):
        observed += weights[k] if v[k] != EMPTY_CELL else F32(0)
        observed_squares += weights[k] * weights[k] if v[k] != EMPTY_CELL else F32(0)
        returning_squares += weights[k] * weights[k] if rhos[k] > 0 else F32(0)
    best, quorum = (F32(0), F32(0), np.int32(0)), CONFIRMING_FRACTION * observed
    best = _select_candidate(best, v[0], rhos, weights, quorum)
    best = _select_candidate(best, v[1], rhos, weights, quorum)
    best = _select_candidate(best, v[2], rhos, weights, quorum)
    best = _select_candidate(best, v[3], rhos, weights, quorum)
    best = _select_candidate(best, v[4], rhos, weights, quorum)
    best = _select_candidate(best, v[5], rhos, weights, quorum)
    agreement = _weigh_agreement(best[1], rhos, weights)
    total = rho_sum = code_sum = F32(0)
    for k in range(LAYER_COUNT):
        total += agreement[k]
        rho_sum += agreement[k] * rhos[k]
        code_sum += agreement[k] * F32(np.int32(v[k] & _CODE_MASK))
    rho[n] = rho_sum / total
    reflectance[n] = (code_sum / total - F32(1)) * F32(REFLECTANCE_STEP)
    is_hit = (best[0] >= CONFIRMED_SCORE) | (
        returning_squares > RETURNING_FRACTION * observed_squares
    )
    patch_index[n] = best[2] if is_hit else np.int32(NO_RETURN if observed > 0 else UNOBSERVED)


@subroutine
def _fill_gap(cells: SurfaceCells, row: int, start: int, end: int, max_gap_m: float) -> None:
    """Fill the unobserved `cells` from `start` to `end` of `row` from the farther side.

    Only a gap under `max_gap_m` between two returns is filled; a continuous surface is
    interpolated. Also sets `max_ground_rho` of those cells.
    """
    rho, reflectance, patch = cells.rho[row], cells.reflectance[row], cells.patch_index[row]
    before, after = max(start - 1, 0), min(end, len(patch) - 1)
    before, after = before if start else after, after if end < len(patch) else before
    width_rad = (end - start) * 2 * np.pi / len(patch)
    source, max_ground_rho, nearer_rho = -1, F32(np.inf), min(rho[before], rho[after])
    if patch[before] == NO_RETURN or patch[after] == NO_RETURN:
        max_ground_rho = CERTAIN_GROUND_M if width_rad < MAX_GAP_RAD else max_ground_rho
    elif patch[before] >= 0 and width_rad < min(MAX_GAP_RAD, max_gap_m / nearer_rho):
        source = before if rho[before] > rho[after] else after
        max_ground_rho = GROUND_PRECEDENCE * rho[source]
    for column in range(start, end):
        cells.max_ground_rho[row, column] = max_ground_rho
        if source >= 0:
            weight = F32(column - start + 1) / F32(end - start + 1)
            interpolated = F32(1) / ((F32(1) - weight) / rho[before] + weight / rho[after])
            tolerance = F32(CONTINUITY + CONTINUITY_PER_RAD * width_rad) * rho[source]
            rho[column] = interpolated if abs(rho[before] - rho[after]) < tolerance else rho[source]
            reflectance[column], patch[column] = reflectance[source], patch[source]


@run_per_block(1)
@Kernel1D
def fill_gaps(row: int, grid: GridRays, cells: SurfaceCells) -> None:
    """Extend surfaces across short unobserved runs in `row` of `cells`; set `max_ground_rho`."""
    patch, heads, up = cells.patch_index, grid.heads, grid.map_from_sweep[6:]
    column_count, start = patch.shape[1], 0
    while start < column_count:
        end = start
        while end < column_count and patch[row, end] == UNOBSERVED:
            end += 1
        if end > start:
            middle = (start + end) // 2
            slope = up[0] * heads[0, middle] + up[1] * heads[1, middle] + up[2] * grid.beams[row, 5]
            _fill_gap(cells, row, start, end, MAX_SKY_GAP_M if slope > SKY_SLOPE else MAX_GAP_M)
        if end < column_count:
            cells.max_ground_rho[row, end] = 0
        start = end + 1


@run_per_block(256)
@Kernel1D
def gather_patches(
    row: int, patch_words: tuple[Int32Array, ...], offsets: Int64Array, cells: SurfaceCells
) -> None:
    """Fill `row` of `cells.patch_words` from the `patch_words` [N, 3] of some surfaces.

    Each surface's patch indices start at its entry in `offsets`, and the last entry ends them.
    """
    source, first, end = patch_words[0], offsets[0], offsets[1]
    for column in block_range(cells.patch_index.shape[1]):
        index = cells.patch_index[row, column]
        if not first <= index < end:
            if not offsets[0] <= index < offsets[-1]:
                continue
            surface = 0
            for other in range(1, len(offsets) - 1):
                surface += int(index >= offsets[other])
            source, first, end = patch_words[surface], offsets[surface], offsets[surface + 1]
        for word in range(3):
            cells.patch_words[row, column, word] = source[np.uint32(index - first), word]
