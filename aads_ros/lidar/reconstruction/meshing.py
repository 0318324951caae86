"""Meshing a range image into quadrilaterals that cover exactly what its rays covered.

Neighbouring points of one surface are joined. At a depth discontinuity each side extends half way
to the other, so nothing spans foreground and background, and a pole that one ray hit is one ray
wide. Points are handled as 1 / rho and z / rho, in which a straight line stays straight.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aads_ros.arrays import BoolArray, Float32Array, FloatArray, Int64Array, IntArray, UInt8Array
from aads_ros.kernels import compiled
from aads_ros.lidar.range_image import CellState, RangeImage

NOISE_M = 0.08  # a step that never breaks a surface
# Tangents of incidence up to which neighbours are joined: always, and if they continue a line.
MAX_STEEP_TANGENT, MAX_GRAZING_TANGENT = 3.0, 30.0
MAX_ROW_BEND, MAX_COLUMN_BEND = 0.4, 0.3  # of a line that continues, relative to its step
FLATNESS_M, FLATNESS_PER_M = 0.012, 0.0008  # how far a quadrilateral may miss a point
BRIGHTNESS_TOLERANCE = 0.04
MAX_WIDTH_RAD = 0.035
ROW_OVERLAP = 0.03  # of a quadrilateral's height; closes the cracks between rows
MAX_EXTRAPOLATION = 0.2  # of 1 / rho
MIN_RHO_M = np.float32(0.05)
SINGLE_BEAM_SPACING = 0.01  # in slope
TOP_EXTENSION = 0.007  # the slope by which the highest beam's surfaces rise, as the ego pitches
WALL_EXTENSION_M = 1.0  # and how far walls and trunks do, for a sensor that is mounted higher
INVERSE_RHO, SLOPE, BRIGHTNESS = range(3)  # the values of a cell


class LabelledCells(NamedTuple):
    """Arrays [R, C] that complete a range image."""

    rho: Float32Array  # with estimates for lost returns
    state: UInt8Array  # `CellState`
    brightness: FloatArray
    is_ground: BoolArray
    category: UInt8Array
    instance: IntArray


class Quads(NamedTuple):
    """Corners are in order: low at the first column, low at the last, high last, high first."""

    corners: Float32Array  # [N, 4, 3], not deskewed
    brightness: FloatArray  # [N, 4]
    cells: Int64Array  # [N, 4], the flat index of each corner's cell


def _split_links[Item: np.generic](
    links: NDArray[Item], axis: int, fill: float = 0
) -> tuple[NDArray[Item], NDArray[Item]]:
    """Return `links` between neighbours along `axis` as each cell's preceding and following one."""
    widths = [(0, 0)] * links.ndim
    widths[axis] = (1, 1)
    padded = np.moveaxis(np.pad(links, widths, constant_values=fill), axis, 0)
    return np.moveaxis(padded[:-1], 0, axis), np.moveaxis(padded[1:], 0, axis)


def _join_columns(image: RangeImage, cells: LabelledCells) -> BoolArray:
    """Return whether each of `cells` is on one surface with the next in its row, [R, C - 1]."""
    rho, state, is_ground = cells.rho, cells.state, cells.is_ground
    width_m = np.minimum(rho[:, 1:], rho[:, :-1]) * np.float32(abs(image.step_rad))
    steps_m = np.diff(rho, axis=1)
    before, after = _split_links(np.abs(np.diff(steps_m, axis=1)), 1, np.inf)
    step_m = np.abs(steps_m)
    is_plausible = step_m < MAX_GRAZING_TANGENT * width_m
    is_straight = np.maximum(before, after) < NOISE_M + MAX_ROW_BEND * step_m
    is_joined = step_m < NOISE_M + MAX_STEEP_TANGENT * width_m
    is_joined |= (is_straight | is_ground[:, 1:] & is_ground[:, :-1]) & is_plausible
    return np.asarray(is_joined & (state[:, 1:] == state[:, :-1]))


def _join_rows(values: FloatArray, cells: LabelledCells) -> BoolArray:
    """Return whether each of `cells`, with `values` [3, R, C], is joined to the one above."""
    inverse_rho, state, is_ground = values[INVERSE_RHO], cells.state, cells.is_ground
    rho = 1 / inverse_rho
    spacing = np.maximum(np.diff(values[SLOPE], axis=0), np.float32(1e-4))
    height_m = np.minimum(rho[1:], rho[:-1]) * spacing
    step_m = np.abs(np.diff(rho, axis=0))
    gradient = np.diff(inverse_rho, axis=0) / spacing
    before, after = _split_links(np.abs(np.diff(gradient, axis=0)), 0, np.inf)
    is_straight = np.minimum(before, after) < MAX_COLUMN_BEND * np.abs(gradient)
    is_joined = step_m < NOISE_M + MAX_STEEP_TANGENT * height_m
    is_joined |= is_straight & (step_m < MAX_GRAZING_TANGENT * height_m)
    is_joined |= is_ground[1:] & is_ground[:-1] & (gradient * values[SLOPE, 1:] > 0)
    return np.asarray(is_joined & (state[1:] == state[:-1]))


def _compute_edge_values(values: FloatArray, is_joined: BoolArray) -> FloatArray:
    """Smooth `values` [3, R, C] along joined rows, and return them at both edges [2, 3, R, C]."""
    before, after = _split_links(np.diff(values, axis=2) * is_joined, 2)
    is_inner = np.logical_and(*_split_links(is_joined, 1))
    values = values + (after - before) * (is_inner / np.float32(4))
    before, after = _split_links(np.diff(values[BRIGHTNESS], axis=1) * is_joined, 1)
    values[BRIGHTNESS] += (after - before) / 3
    before, after = _split_links(np.diff(values, axis=2) * (is_joined / np.float32(2)), 2)
    return np.stack([values - before, values + after])


def _extrapolate_edges(
    edges: FloatArray,
    slope_step: FloatArray,
    trend: FloatArray,
    has_trend: BoolArray,
    is_ground: BoolArray,
) -> FloatArray:
    """Extend `edges` [2, 3, M] by `slope_step`: along their `trend`, level ground, or upright."""
    inverse_rho, slope = edges[:, INVERSE_RHO], edges[:, SLOPE]
    level = np.where(
        is_ground, inverse_rho / np.copysign(np.maximum(np.abs(slope), 1e-3), slope), 0
    )
    gradient = trend[:, INVERSE_RHO] / np.maximum(trend[:, SLOPE], 1e-4)
    change, limit = (
        np.where(has_trend, gradient, level) * slope_step,
        MAX_EXTRAPOLATION * inverse_rho,
    )
    extended = edges.copy()
    extended[:, INVERSE_RHO] += np.clip(change, -limit, limit)
    extended[:, SLOPE] += slope_step
    return extended


@compiled
def _find_run_starts(
    first: FloatArray,
    last: FloatArray,
    tolerance: Float32Array,
    continues: BoolArray,
    max_length: int,
) -> BoolArray:
    """Split M pieces into runs whose values [M, K] at the `first` and `last` edges are linear."""
    is_start = np.ones(len(first), np.bool_)
    start = 0
    for end in range(1, len(first)):
        fits = continues[end] and end - start < max_length
        for inner in range(start, end if fits else start):
            weight = np.float32(inner + 1 - start) / np.float32(end + 1 - start)
            for k in range(first.shape[1]):
                line = first[start, k] + (last[end, k] - first[start, k]) * weight
                fits &= abs(line - last[inner, k]) < tolerance[inner, k]
        is_start[end] = not fits
        if not fits:
            start = end
    return is_start


def _merge_pieces(
    image: RangeImage,
    cells: Int64Array,
    low: FloatArray,
    high: FloatArray,
    spans_rows: BoolArray,
    continues: BoolArray,
) -> Quads:
    """Merge one piece for each of `cells`, with `low` and `high` edges [2, 3, M], along rows."""
    ends, column_count = np.stack([low, high], axis=1), len(image.azimuth)
    compared = np.ascontiguousarray(ends[:, :, [INVERSE_RHO, BRIGHTNESS]].reshape(2, 4, -1).T)
    inverse_rho = ends[0, :, INVERSE_RHO].T
    tolerance = np.full((len(cells), 4), BRIGHTNESS_TOLERANCE, np.float32)
    tolerance[:, ::2] = (FLATNESS_M * inverse_rho + FLATNESS_PER_M) * inverse_rho
    max_length = max(int(MAX_WIDTH_RAD / abs(image.step_rad)), 1) if image.has_beams else 1
    continues = continues & (np.diff(cells, prepend=-2) == 1)
    continues[1:] &= spans_rows[1:] == spans_rows[:-1]
    first_edges, last_edges = (np.ascontiguousarray(compared[..., side]) for side in (0, 1))
    first = np.flatnonzero(
        _find_run_starts(first_edges, last_edges, tolerance, continues, max_length)
    )
    last = np.append(first[1:], len(cells))[: len(first)] - 1
    values = np.stack([low[0][:, first], low[1][:, last], high[1][:, last], high[0][:, first]], -1)
    values[:BRIGHTNESS] += (values - values[..., ::-1])[:BRIGHTNESS] * np.float32(ROW_OVERLAP)
    widths = (last - first + 1)[:, None] * np.array([0, 1, 1, 0])
    columns = (cells[first] % column_count)[:, None] + widths
    azimuth = (image.azimuth[0] + (columns - 0.5) * image.step_rad).astype(np.float32)
    rho = 1 / np.maximum(values[INVERSE_RHO], np.float32(1e-3))
    row_offsets = spans_rows[first, None] * np.array([0, 0, 1, 1]) * column_count
    return Quads(
        corners=np.stack([rho * np.cos(azimuth), rho * np.sin(azimuth), rho * values[SLOPE]], -1),
        brightness=values[BRIGHTNESS],
        cells=cells[np.stack([first, last, last, first], axis=1)] + row_offsets,
    )


def mesh_range_image(image: RangeImage, cells: LabelledCells) -> Quads:
    """Return the quadrilaterals of all known `cells` of `image`. None spans two labels."""
    (row_count, width), label = (
        cells.rho.shape,
        cells.instance.astype(np.int64) << 8 | cells.category,
    )
    inverse_rho = 1 / np.maximum(cells.rho, MIN_RHO_M)
    values = np.stack([inverse_rho, image.slope + image.height * inverse_rho, cells.brightness])
    column_links, row_links = _join_columns(image, cells), _join_rows(values, cells)
    edges = _compute_edge_values(values, column_links).reshape(2, 3, -1)
    merges_left = _split_links(column_links & (label[:, 1:] == label[:, :-1]), 1)[0].ravel()
    same_label_links = row_links & (label[1:] == label[:-1])
    merges_below, merges_above = (links.ravel() for links in _split_links(same_label_links, 0))
    joins_below, joins_above = (links.ravel() for links in _split_links(row_links, 0))
    spacing = np.diff(image.slope, axis=0) + np.diff(image.height, axis=0) * inverse_rho[1:]
    if not len(spacing):
        spacing = np.full_like(inverse_rho, SINGLE_BEAM_SPACING)
    spacing = np.concatenate([spacing[:1], spacing[: row_count - 1], spacing[-1:]]).ravel()
    is_wall = (cells.state[-1] == CellState.HIT) & ~cells.is_ground[-1] & joins_below[-width:]
    is_wall &= cells.instance[-1] == 0
    top_extension = np.maximum(TOP_EXTENSION, WALL_EXTENSION_M * inverse_rho[-1] * is_wall)
    is_known, is_ground = cells.state.ravel() != CellState.UNKNOWN, cells.is_ground.ravel()

    def compute_trend(indices: Int64Array, joins: BoolArray, direction: int) -> FloatArray:
        """Return the upward change of the edges at `indices`, to a joined cell in `direction`."""
        neighbors = indices + joins[indices] * direction * width
        return np.asarray((edges[..., neighbors] - edges[..., indices]) * direction)

    def extend_half_way(indices: Int64Array, direction: int) -> Float32Array:
        """Return the edges of the cells at `indices`, half way to the next row in `direction`."""
        towards, away = (joins_above, joins_below)[::direction]
        half, own = np.float32(direction / 2), edges[..., indices]
        slope_step = spacing[indices + width * (direction > 0)] * half
        trend = compute_trend(indices, away, -direction)
        extrapolated = _extrapolate_edges(own, slope_step, trend, away[indices], is_ground[indices])
        interpolated = own + compute_trend(indices, towards, direction) * half
        return np.where(towards[indices], interpolated, extrapolated).astype(np.float32)

    known = np.flatnonzero(is_known)
    spans_rows = merges_above[known]
    high = edges[..., known + spans_rows * width]
    high[..., ~spans_rows] = extend_half_way(known[~spans_rows], 1)
    is_top = known >= len(is_known) - width
    high[:, SLOPE, is_top] += top_extension[known[is_top] % width]
    continues = merges_left[known] & merges_left[known + spans_rows * width]
    upper = _merge_pieces(image, known, edges[..., known], high, spans_rows, continues)
    lowest = np.flatnonzero(is_known & ~merges_below)
    low, never = extend_half_way(lowest, -1), np.zeros(len(lowest), bool)
    lower = _merge_pieces(image, lowest, low, edges[..., lowest], never, merges_left[lowest])
    return Quads(
        corners=np.concatenate([upper.corners, lower.corners]),
        brightness=np.concatenate([upper.brightness, lower.brightness]),
        cells=np.concatenate([upper.cells, lower.cells]),
    )
